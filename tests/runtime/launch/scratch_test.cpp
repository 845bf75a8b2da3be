// How a plan's workspaces grow, on a device that only keeps count.
#include "runtime/launch/scratch.h"

#include <gmock/gmock.h>

#include <cstring>

#include "ir/build.h"

namespace sparloom::runtime {
namespace {

class CountingDevice final : public DeviceMemory {
 public:
  std::shared_ptr<void> allocate(size_t bytes, Stream, bool) override {
    if (bytes > room) throw ir::UserError(ir::ErrorKind::OutOfMemory, {}, "out of memory");
    ++allocations;
    held += bytes;
    const auto memory = std::make_shared<std::vector<char>>(bytes, 1);
    return {memory->data(), [this, memory](void*) { held -= memory->size(); }};
  }
  void zero(void* memory, size_t bytes, Stream) override { std::memset(memory, 0, bytes); }
  void download(void* host, const void* source, size_t bytes, Stream) override {
    std::memcpy(host, source, bytes);
  }
  bool is_capturing(Stream) override { return capturing; }

  size_t room = SIZE_MAX;
  size_t held = 0;
  int allocations = 0;
  bool capturing = false;
};

class ScratchBlocks : public testing::Test {
 protected:
  // The memory of a run with this size.
  std::span<char> run(int64_t value, Stream stream = nullptr) {
    resources.environment.values[size] = value;
    scratch.lend({&counters, 1}, resources, stream);
    scratch.note_run(stream);
    const Memory& memory = resources.memory.at(counters.buffer);
    return {static_cast<char*>(memory.data.get()), memory.bytes};
  }

  ir::Var size = ir::make_var("T");
  ir::Workspace counters = {
      ir::make_buffer({.name = "counters", .type = ir::Type::U8, .shape = {ir::ref(size)}}), true};
  CountingDevice device;
  Scratch scratch{device};
  Resources resources;
};

TEST_F(ScratchBlocks, DoubleUnlessThereIsNoRoom) {
  for (int64_t value = 1; value <= 1024; ++value) ASSERT_THAT(run(value), testing::Each(0));
  EXPECT_EQ(device.allocations, 11);
  EXPECT_EQ(device.held, 2047);
  device.room = 1500;
  EXPECT_EQ(run(1100).size(), 1100);
  EXPECT_THROW(run(1600), ir::UserError);
  EXPECT_EQ(run(3).size(), 3);
  EXPECT_EQ(scratch.bytes(), device.held);
}

TEST_F(ScratchBlocks, AreFreedOnlyAfterTheStreamThatUsedThem) {
  int other = 0;
  run(10, &other);
  run(100, &other);
  scratch.release_outgrown(nullptr);
  EXPECT_EQ(device.held, 110);
  scratch.release_outgrown(&other);
  EXPECT_EQ(device.held, 100);
  EXPECT_EQ(scratch.bytes(), 100);
}

TEST_F(ScratchBlocks, StayForAGraphAndDoNotGrowInOne) {
  run(10);
  device.capturing = true;
  const std::span<char> captured = run(5);
  EXPECT_THAT([&] { run(11); }, testing::ThrowsMessage<ir::UserError>(testing::HasSubstr("being captured")));
  device.capturing = false;
  run(100);
  const std::span<char> latest = run(1000);
  scratch.release_outgrown(nullptr);
  EXPECT_EQ(device.held, 1010);

  captured[4] = latest[999] = 1;
  scratch.clear(nullptr);
  EXPECT_EQ(captured[4], 0);
  EXPECT_EQ(latest[999], 0);
}

}  // namespace
}  // namespace sparloom::runtime
