#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "frontend/io/npy.h"
#include "tests/frontend/io/cases.h"

namespace sparloom::io {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string market(const std::string& rest) { return "%%MatrixMarket " + rest; }

std::string npy(const std::string& header, const std::string& data) {
  return std::string(kNpyMagic) + "\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(MatrixMarket, ReadsEveryKind) {
  expect_matrices({
      {"a.mtx", kReal + "3 3 3\n1 1 1\n1 3 2\n3 2 3\n", kSmall},
      {"a.mtx", kReal + "3 3 4\n3 2 3\n1 3 0.5\n1 1 1\n1 3 1.5\n", kSmall},
      {"a.mtx", kReal + "1 1 1\n1 1 0\n", "1x1 (0,0)=0"},
      {"a.mtx", kReal + "0 0 0\n", "0x0"},
      {"a.mtx", market("matrix coordinate pattern symmetric\n2 2 2\n2 1\n2 2"),
       "2x2 (0,1)=1 (1,0)=1 (1,1)=1"},
      {"a.mtx", market("matrix coordinate real hermitian\n2 2 1\n1 2 5"), "2x2 (0,1)=5 (1,0)=5"},
      {"a.mtx", market("matrix coordinate integer skew-symmetric\n2 2 1\n2 1 9007199254740993"),
       "2x2 (0,1)=-9007199254740993 (1,0)=9007199254740993"},
      {"a.mtx", market("matrix array real general\n3 3\n1\n0\n0\n0\n0\n3\n2\n0\n0"), kSmall},
      {"a.mtx", market("vector coordinate real general\n3 1\n2 7"), "3x1 (1,0)=7"},
      {"a.mtx",
       kReal + "3 3 3\n1 1 1\n1 3 2\n3 2 3\n",
       "3x3 (0,0)=1 (2,1)=3 (0,2)=2",
       {.format = Format::csc}},
      {"a.mtx",
       kReal + "1000000000000000 2 2\n1000000000000000 1 4\n3 2 5",
       "1000000000000000x2 (2,1)=5 (999999999999999,0)=4",
       {.format = Format::coo}},
      {"a.mtx", kReal + "1 1 3\n1 1 2048\n1 1 1\n1 1 1", "1x1 (0,0)=2050", {.type = f16}},
      {"a.mtx", kReal + "1 1 2\n1 1 1\n1 1 1", "1x1 (0,0)=1", {.type = boolean}},
      {"a.mtx",
       kReal + "1 2 3\n1 2 3e9\n1 1 4e9\n1 2 1",
       "1x2 (0,0)=4000000000 (0,1)=3000000001",
       {.type = u32}},
      {"a.mtx", kReal + "1 1 1\n1 1 1e300", "1x1 (0,0)=1", {.type = f32, .pattern = true}},
  });
  expect_arrays({
      {"a.mtx", market("matrix array integer general\n2 3\n1\n2\n3\n4\n5\n6"), "i64[2][3] 1 3 5 2 4 6"},
      {"a.mtx", market("matrix array real symmetric\n2 2\n1\n2\n3"), "f64[2][2] 1 2 2 3"},
      {"a.mtx", market("matrix array real skew-symmetric\n3 3\n1\n2\n3"), "f64[3][3] 0 -1 -2 1 0 -3 2 3 0"},
      {"a.mtx", market("vector array real general\n4\n-0\ninf\nNaN\n1e-400"), "f64[4] -0 inf nan 0"},
      {"a.mtx", kReal + "2 2 1\n2 1 7", "f32[2][2] 0 0 7 0", {.type = f32}},
  });
}

TEST(MatrixMarket, ReadsFilesAsPeopleSaveThem) {
  std::string utf16 = "\xff\xfe";
  for (const char letter : kReal + "3 3 3\r\n1 1 1\r\n1 3 2\r\n3 2 3\r\n") utf16 += {letter, '\0'};
  expect_matrices({
      {"a.mtx",
       "\xef\xbb\xbf%%MATRIXMARKET MATRIX COORDINATE REAL GENERAL\r\n3 3 3\r\n1 1 1\r\n1 3 2\r\n3 2 3",
       kSmall},
      {"a.txt", "\n " + kReal + "% note\r\r 3\t3\t3 \r1 1 +1. % one\r%\r1 3 .2D1\r3.0 2 30d-1\r\r", kSmall},
      {"a.mtx", utf16, kSmall},
  });
}

TEST(MatrixMarket, NamesTheLineOfAFault) {
  const std::string integer = market("matrix coordinate integer general\n");
  expect_matrices({
      {"a.mtx", "", "a.mtx: error: the file is empty"},
      {"a.mtx", "3 3 1\n1 1 1\n", "a.mtx:1: error: a Matrix Market file starts with a banner"},
      {"a.txt", "% title\n" + kReal + "3 3 0\n",
       "a.txt:2: error: the Matrix Market banner must be the first"},
      {"a.mtx", market("matrix array complex general\n1 1\n1 0"), "a.mtx:1: error: complex values"},
      {"a.mtx", kReal + "3 3 1000000000000000\n1 1 1\n", "a.mtx:3: error: the file ends after 1 of"},
      {"a.mtx", kReal + "1000000000000000 3 0\n", "a.mtx: error: there is not enough memory"},
      {"a.mtx", kReal + "3 3 1\n1 1 1\n2 2 2\n", "a.mtx:4: error: more entries than the 1"},
      {"a.mtx", kReal + "3 3 1\r\n\r\n0 1 1\r\n", "a.mtx:4: error: the row is '0', outside 1 to 3"},
      {"a.mtx", kReal + "3 3 1\n1 1.5 1\n", "a.mtx:3: error: the column is '1.5', which is not a whole"},
      {"a.mtx", kReal + "3 3 1\n1 1\n", "a.mtx:3: error: the value is missing"},
      {"a.mtx", kReal + "3 3 1\n1 1 1,5\n", "a.mtx:3: error: the value is '1,5'"},
      {"a.mtx", kReal + "3 3 1\n1 1 1e999\n", "a.mtx:3: error: the value is '1e999'"},
      {"a.mtx", kReal + "3 3 1\n1 1 1 2\n", "a.mtx:3: error: unexpected '2'"},
      {"a.mtx",
       kReal + "3 3 1\n1 1 1e39\n",
       "a.mtx:3: error: the value 1e+39 does not fit f32",
       {.type = f32}},
      {"a.mtx", kReal + "3 3 1\n1 1 0.5\n", "a.mtx:3: error: the value 0.5 does not fit i32", {.type = i32}},
      {"a.mtx", kReal + "1 1 2\n1 1 100\n1 1 100\n", "a.mtx: error: with repeats added up", {.type = i8}},
      {"a.mtx", integer + "1 1 1\n1 1 2.5\n",
       "a.mtx:3: error: the value is 2.5, but the banner says integer"},
      {"a.mtx", integer + "1 1 1\n1 1 -9223372036854775809\n", "a.mtx:3: error: the value -9.2"},
      {"a.mtx", integer + "1 1 2\n1 1 9223372036854775807\n1 1 1", "a.mtx: error: repeated entries add up"},
      {"a.mtx", market("matrix coordinate real symmetric\n2 2 2\n2 1 5\n1 2 5"),
       "a.mtx:4: error: a symmetric file lists both triangles"},
      {"a.mtx", market("matrix coordinate real skew-symmetric\n2 2 1\n1 1 5"),
       "a.mtx:3: error: a skew-symmetric"},
  });
}

TEST(Smtx, ChecksItsOffsets) {
  expect_matrices({
      {"a.smtx", "3, 3, 3\n0 2 2 3 \n2 0 1 \n", "3x3 (0,0)=1 (0,2)=1 (2,1)=1"},
      {"<stdin>", "1, 2, 1\n0 1\n1\n", "1x2 (0,1)=1"},
      {"a.smtx", "2, 2, 0\n0 0 0\n", "2x2"},
      {"a.smtx", "3, 3, 3\n0 2 1 3\n0 2 1\n", "a.smtx:2: error: an offset is '1', outside 2 to 3"},
      {"a.smtx", "1, 3, 2\n0 2\n0\n", "a.smtx:3: error: a column is missing"},
      {"a.smtx", "1000000000000000, 3, 1000000000000000\n0 1\n", "a.smtx:2: error: an offset is missing"},
  });
}

TEST(Npy, ReadsHeadersThatNumPyDoesNotWrite) {
  const std::string bytes = "{'descr': '|u1', 'fortran_order': False, 'shape': ";
  expect_arrays({
      {"a.npy", npy(R"({"shape":(2L,2L),"fortran_order":True,"descr":">i2"})", "\0\1\0\2\xff\xfd\1\0"s),
       "i32[2][2] 1 -3 2 256"},
      {"a.npy", npy("{'descr': '<u4', 'fortran_order': False, 'shape': ()}", "\xff\xff\xff\xff"),
       "i64 4294967295"},
      {"a.npy",
       npy("{'descr': '<V2', 'fortran_order': False, 'shape': ()}", "\xc0\x3f"),
       "bf16 1.5",
       {.type = bf16}},
      {"a.npy", npy(bytes + "(1000000000000000,)}", "ab"), "a.npy: error: the file ends after 2 of"},
      {"a.npy", npy(bytes + "(0, 99999999999, 99999999999)}", ""), "a.npy: error: the .npy header claims"},
      {"a.npy", npy(bytes + "(1,1,1,1,1,1,1,1,1)}", "a"), "a.npy: error: the array has more than 8 axes"},
      {"a.npy", npy(bytes + "(1,)}", "ab"), "a.npy: error: more data than"},
      {"a.npy", npy(bytes + "(1,)", "a"), "a.npy: error: the .npy header is damaged"},
      {"a.npy", npy("{'descr': '|u1'}", ""), "a.npy: error: the .npy header lacks 'fortran_order'"},
      {"a.npy", "1 2 3\n", "a.npy: error: this is not an .npy file"},
  });
}

TEST(Entries, MatchAMapInEveryFormat) {
  std::mt19937 engine(1);
  for (const int rows : {1, 7, 5000}) {
    std::map<std::pair<int64_t, int64_t>, int64_t> expected;
    std::ostringstream file;
    file << kReal << rows << " 40 300\n";
    for (int entry = 0; entry < 300; ++entry) {
      const std::pair<int64_t, int64_t> place = {engine() % rows, engine() % 40};
      expected[place] += entry;
      file << place.first + 1 << " " << place.second + 1 << " " << entry << "\n";
    }
    for (const Format format : {Format::csr, Format::csc, Format::coo}) {
      const ReadMatrix read =
          read_any_matrix(Input::of_bytes("a.mtx", file.view()), {.type = f32, .format = format});
      std::vector<std::pair<int64_t, int64_t>> order;
      decltype(expected) got;
      for_each_entry(checked_matrix(read.matrix), [&](int64_t row, int64_t column, Number value) {
        got[{row, column}] = value.as_integer().value_or(-1);
        order.push_back(format == Format::csc ? std::pair(column, row) : std::pair(row, column));
      });
      EXPECT_EQ(got, expected);
      EXPECT_TRUE(std::is_sorted(order.begin(), order.end()));
      EXPECT_TRUE(read.rearranged);
      EXPECT_EQ(read.matrix.offsets.type(), i32);
      EXPECT_EQ(read.matrix.indices.type(), i32);
    }
  }
}

TEST(Entries, WidenOnlyTheIndicesThatNeedIt) {
  const std::string file = kReal + "1 5000000000 2\n1 1 1\n1 5000000000 2\n";
  const ReadMatrix read = read_any_matrix(Input::of_bytes("a.mtx", file), {});
  EXPECT_FALSE(read.rearranged);
  EXPECT_THAT(read.matrix.offsets.elements<int32_t>(), ElementsAre(0, 2));
  EXPECT_THAT(read.matrix.indices.elements<int64_t>(), ElementsAre(0, 4999999999));
}

class Writing : public testing::Test {
 protected:
  Writing() { std::filesystem::create_directories(folder_); }
  ~Writing() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ / name; }
  int64_t file_count() const { return std::distance(std::filesystem::directory_iterator(folder_), {}); }

 private:
  std::filesystem::path folder_ = testing::TempDir() + "sparloom données " + std::to_string(getpid());
};

TEST_F(Writing, RoundTripsAStridedArray) {
  const std::array<float, 6> values = {0.1F, 1, 2, 3, 4, 1e-45F};
  for (const std::string name : {"a.npy", "a.npy.gz", "a.mtx", "a.MTX.GZ"}) {
    write_array(path(name), view(&values[5], {3, 2}, {-1, -3}));
    EXPECT_EQ(describe(read_array(path(name), {.type = f32})), "f32[3][2] 1e-45 2 4 1 3 0.1") << name;
  }
}

TEST_F(Writing, RefusesABadMatrixAndAnUnknownFormat) {
  const std::array<int32_t, 2> offsets = {0, 1};
  const int32_t column = 7;
  const SparseView matrix = {Format::csr, 1, 3, view(offsets.data(), {2}), view(&column, {1}), {}};
  EXPECT_THAT([&] { write_matrix(path("a.mtx"), matrix); },
              ThrowsMessage<Error>(HasSubstr("(0, 7) is outside")));
  EXPECT_THAT([&] { write_array(path("a.csv"), matrix.offsets); },
              ThrowsMessage<Error>(HasSubstr("use .npy or .mtx")));
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Writing, AFullDiskLeavesTheOldFileWhole) {
  const double value = 7;
  write_array(path("a.npy"), view(&value, {}));
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {4096, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    write_array(path("a.npy"), view(&value, {100000}, {0}));
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(message, HasSubstr("a.npy: error: cannot write"));
  EXPECT_EQ(describe(read_array(path("a.npy"))), "f64 7");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Writing, KeepsALinkAndThePermissions) {
  namespace fs = std::filesystem;
  const double value = 7;
  std::ofstream(path("real.npy")) << "old";
  fs::permissions(path("real.npy"), fs::perms::owner_all);
  fs::create_symlink("real.npy", path("link.npy"));
  write_array(path("link.npy"), view(&value, {}));
  EXPECT_TRUE(fs::is_symlink(path("link.npy")));
  EXPECT_EQ(fs::status(path("real.npy")).permissions(), fs::perms::owner_all);
  EXPECT_EQ(describe(read_array(path("real.npy"))), "f64 7");
}

}  // namespace
}  // namespace sparloom::io
