#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "runtime/cache/weak_cache.h"

namespace sparloom::runtime {
namespace {

class Cache : public testing::Test {
 protected:
  ~Cache() override { std::filesystem::remove_all(root); }

  std::string root = testing::TempDir() + "sparloom-cache-" + std::to_string(getpid());
  DiskCache cache{root + "/a/b"};
  CacheKey key{"test", {"source"}};
  std::string path = cache.folder() + "/" + key.name();
};

// Runs `work` in a new process, whose status is 0 if it returns true.
template <class Work>
pid_t spawn(const Work& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

bool succeeded(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST_F(Cache, StoresListsAndClearsOnlyItsOwnFiles) {
  EXPECT_EQ(cache.read(key), std::nullopt);
  cache.write(key, "spmv", std::string("co\0de", 5));
  EXPECT_EQ(cache.read(key), std::string("co\0de", 5));
  std::ofstream(cache.folder() + "/notes-1.txt") << "mine";
  ASSERT_EQ(cache.list().size(), 1);
  EXPECT_EQ(cache.list()[0].label, "spmv");
  EXPECT_EQ(cache.clear(), 1);
  EXPECT_EQ(cache.read(key), std::nullopt);
  EXPECT_TRUE(std::filesystem::exists(cache.folder() + "/notes-1.txt"));
}

TEST_F(Cache, AnyFlippedByteOrTruncationIsAMiss) {
  cache.write(key, "spmv", "code");
  const auto size = static_cast<int>(std::filesystem::file_size(path));
  for (int position = 0; position < size; ++position) {
    std::fstream file(path);
    const int byte = file.seekg(position).get();
    file.seekp(position).put(static_cast<char>(byte ^ 1)).flush();
    EXPECT_EQ(cache.read(key), std::nullopt) << position;
    cache.write(key, "spmv", "code");
    std::filesystem::resize_file(path, position);
    EXPECT_EQ(cache.read(key), std::nullopt) << position;
    cache.write(key, "spmv", "code");
  }
  EXPECT_EQ(cache.read(key), "code");
}

TEST_F(Cache, AnEntryUnderAnotherNameIsAMiss) {
  const CacheKey other("test", {"sour", "ce"});
  cache.write(key, "", "code");
  std::filesystem::copy_file(path, cache.folder() + "/" + other.name());
  EXPECT_EQ(cache.read(other), std::nullopt);
}

TEST_F(Cache, AFolderThatCannotBeWrittenStoresNothing) {
  cache.write(key, "", "code");
  const DiskCache under_a_file(path + "/cache");
  under_a_file.write(key, "", "code");
  EXPECT_EQ(under_a_file.read(key), std::nullopt);
  // As on a full disk, the write stops half way. The old entry stays, and no draft does.
  EXPECT_TRUE(succeeded(spawn([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit = {100, 100};
    setrlimit(RLIMIT_FSIZE, &limit);
    cache.write(key, "", std::string(1000, 'x'));
    return cache.read(key) == "code" && cache.list().size() == 1;
  })));
}

TEST_F(Cache, EightColdProcessesNeverSeeHalfAnEntry) {
  const std::string code(100000, 'x');
  std::vector<pid_t> children(8);
  for (pid_t& child : children) {
    child = spawn([&] {
      for (int round = 0; round < 20; ++round) {
        cache.write(key, "", code);
        if (cache.read(key) != code) return false;
      }
      return true;
    });
  }
  for (const pid_t child : children) EXPECT_TRUE(succeeded(child));
  EXPECT_EQ(cache.list().size(), 1);
}

TEST_F(Cache, TheLimitDropsWhatWasUsedLongestAgo) {
  const DiskCache small(cache.folder(), 2500);
  const CacheKey keys[] = {{"test", {"0"}}, {"test", {"1"}}, {"test", {"2"}}};
  for (int i = 0; i < 2; ++i) {
    small.write(keys[i], "", std::string(1000, 'x'));
    std::filesystem::last_write_time(
        small.folder() + "/" + keys[i].name(),
        std::filesystem::file_time_type::clock::now() - std::chrono::hours(2 - i));
  }
  EXPECT_TRUE(small.read(keys[0]));
  small.write(keys[2], "", std::string(1000, 'x'));
  EXPECT_TRUE(small.read(keys[0]));
  EXPECT_FALSE(small.read(keys[1]));
  EXPECT_TRUE(small.read(keys[2]));
}

TEST_F(Cache, ValuesAreSharedOnlyWhileHeld) {
  WeakCache<int> values;
  int made = 0;
  const auto make = [&] { return std::make_shared<int>(++made); };
  std::shared_ptr<int> held = values.find_or_make(key, make);
  for (int i = 0; i < 200; ++i) values.find_or_make(CacheKey("test", {std::to_string(i)}), make);
  EXPECT_EQ(values.find_or_make(key, make), held);
  held.reset();
  EXPECT_EQ(*values.find_or_make(key, make), 202);
}

}  // namespace
}  // namespace sparloom::runtime
