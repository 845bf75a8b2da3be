#include <fmt/ranges.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <random>

#include "tests/frontend/io/cases.h"

namespace sparloom::io {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Removed at the end of the test.
struct ScratchFile {
  explicit ScratchFile(const std::string& name)
      : path(testing::TempDir() + std::to_string(getpid()) + name) {}
  ~ScratchFile() { std::filesystem::remove(path); }

  std::string path;
};

TEST(Tns, ReadsAnyNumberOfAxes) {
  const std::string repeated = "2 1 3 1.5\n1 2 1 -2\n2 1 3 1\n";
  expect_all(
      {
          {"a.tns", repeated, "2x2x3 (0,1,0)=-2 (1,0,2)=2.5"},
          {"<stdin>", repeated, "2x2x3 (0,1,0)=-2 (1,0,2)=1.5 (1,0,2)=1", {.repeats = Repeats::keep}},
          {"a.tns", repeated, "5x2x9 (0,1,0)=-2 (1,0,2)=2.5", {.shape = {5, -1, 9}}},
          {"a.tns", repeated, "a.tns:1: error: the id 3 is too large for axis 2", {.shape = {2, 2, 2}}},
          {"a.tns", repeated, "a.tns: error: the option symmetric is only for matrices", {.symmetric = true}},
          {"a.tns", "3 7\n", "3 (2)=7"},
          {"a.tns", "3 0\n4 5 6\n", "4x5x6"},
          {"a.tns", "1 1 1 1 1 1 1 5000000000 7\n", "1x1x1x1x1x1x1x5000000000 (0,0,0,0,0,0,0,4999999999)=7"},
          {"a.tns", "1 1 1 1 1 1 1 1 1 7\n", "a.tns:1: error: an entry is 1 to 8 ids"},
          {"a.tns", "1 1 1 7\n1 1 7\n", "a.tns:2: error: the first line has 4 fields"},
          {"a.csv", "v,i,j,k\n7,0,1,2\n", "1x2x3 (0,1,2)=7", {.base = 0, .columns = {"i", "j", "k", "v"}}},
          {"a.mtx", kReal + "3 3 3\n3 2 3\n1 1 1\n1 3 2\n", kSmall},
      },
      read_any_tensor);
}

TEST(Tns, MatchesAMap) {
  std::mt19937 engine(1);
  const std::array<int64_t, 5> ids = {0, 1, 2047, 2048, 5000000000};
  std::map<std::vector<int64_t>, int64_t> expected;
  std::string file;
  for (int entry = 0; entry < 300; ++entry) {
    const std::vector<int64_t> place = {ids[engine() % 5], ids[engine() % 5], ids[engine() % 3]};
    expected[place] += entry;
    file += fmt::format("{} {}\n", fmt::join(place, " "), entry);
  }
  std::vector<std::pair<std::vector<int64_t>, int64_t>> got;
  for_each_entry(read_any_tensor(Input::of_bytes("a.tns", file), {.type = i16, .base = 0}),
                 [&](std::span<const int64_t> place, Number value) {
                   got.emplace_back(std::vector(place.begin(), place.end()), value.as_integer().value_or(-1));
                 });
  EXPECT_EQ(got, decltype(got)(expected.begin(), expected.end()));
}

TEST(Tns, RoundTripsStridedCoordinates) {
  const std::array<int32_t, 6> by_entry = {1, 0, 2, 0, 1, 0};
  const std::array<float, 2> values = {0.1F, -2};
  CooView tensor = {{2, 2, 3}, view(by_entry.data(), {3, 2}, {1, 3}), view(values)};
  for (const std::string name : {"a.tns", "a.tns.gz", "a.npz"}) {
    const ScratchFile file(name);
    write_tensor(file.path, tensor);
    EXPECT_EQ(describe(read_tensor(file.path, {.type = f32})), "2x2x3 (0,1,0)=-2 (1,0,2)=0.1") << name;
  }
  tensor.shape = {2, 2, 2};
  EXPECT_THAT([&] { write_tensor(ScratchFile("a.tns").path, tensor); },
              ThrowsMessage<Error>(HasSubstr("(1, 0, 2) is outside the 2 x 2 x 2")));
}

TEST(Blocks, ComeFromAnyMatrix) {
  const std::string file = kReal + "6 6 4\n6 1 4\n1 6 1\n2 1 2\n6 1 3\n";
  const ReadMatrix read =
      read_any_matrix(Input::of_bytes("a.mtx", file), {.format = Format::bsr, .block = {2, 3}});
  EXPECT_THAT(read.matrix.offsets.elements<int32_t>(), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(read.matrix.indices.elements<int32_t>(), ElementsAre(0, 1, 0));
  EXPECT_EQ(describe(read.matrix.values), "f64[3][2][3] 0 0 0 2 0 0 0 0 1 0 0 0 0 0 0 7 0 0");
  EXPECT_EQ(read.repeats, 1);
  expect_matrices({
      {"a.mtx", kReal + "2 2 0\n", "2x2", {.format = Format::bsr, .block = {2, 1}}},
      {"a.txt", "0 1 5\n", "2x4 (0,0)=0 (0,1)=5", {.format = Format::bsr, .shape = {2, 4}, .block = {1, 2}}},
      {"a.mtx",
       file,
       "a.mtx: error: the shape is 6 x 6, which is not a multiple",
       {.format = Format::bsr, .block = {4, 3}}},
      {"a.mtx", file, "error: reading as BSR needs ReadOptions::block", {.format = Format::bsr}},
      {"a.mtx",
       file,
       "a.mtx: error: the file repeats entries",
       {.format = Format::bsr, .repeats = Repeats::keep, .block = {2, 3}}},
  });
}

TEST(Blocks, RoundTrip) {
  const std::array<int32_t, 3> offsets = {0, 0, 1};
  const std::array<int32_t, 1> indices = {1};
  const std::array<double, 4> by_column = {1, 3, 0, 4};
  SparseView matrix = {
      Format::bsr, 4, 4, view(offsets), view(indices), view(by_column.data(), {1, 2, 2}, {4, 1, 2})};
  for (const std::string name : {"a.mtx", "a.npz", "a.tns"}) {
    const ScratchFile file(name);
    write_matrix(file.path, matrix);
    bool rearranged = true;
    EXPECT_EQ(describe(read_matrix(file.path, {.format = Format::bsr, .block = {2, 2}}, &rearranged)),
              "4x4 (2,2)=1 (2,3)=0 (3,2)=3 (3,3)=4");
    EXPECT_FALSE(rearranged) << name;
  }
  matrix.columns = 2;
  EXPECT_THAT([&] { write_matrix(ScratchFile("a.mtx").path, matrix); },
              ThrowsMessage<Error>(HasSubstr("is outside")));
}

}  // namespace
}  // namespace sparloom::io
