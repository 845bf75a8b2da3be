// Random kernels with bound loops, whose answer the language defines exactly.
//
// The data are integers. Every cell is written before it is read, every index is in range, the threads of one
// plain store have different cells, and blocks share only `total`, which they add to and never read. All else
// is left to chance, so almost any hazard can arise under almost any control flow.
#pragma once

#include <cstdint>
#include <string>

namespace sparloom::testing {

constexpr int kTotals = 4;

// With B blocks of T threads, its parameters are:
//   data: i32[B, T]     any values
//   pick: i64[B, T]     each from 0 to below T
//   order: i32[B, T]    each row a permutation of 0 to below T
//   inout G: i32[B, T], inout total: i32[kTotals], inout out: i32[B, 4, T]
struct RandomKernel {
  int threads = 1;
  std::string text;
  std::string text_without_syncs;  // on the same lines
};

RandomKernel random_kernel(uint64_t seed);

}  // namespace sparloom::testing
