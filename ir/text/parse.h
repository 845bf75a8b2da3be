// Reads the text that print.h writes. Nothing is folded, and bad text is a UserError.
//
//   module scale
//   var n: i32 @range(1, 1000) @about(64)
//   buffer x: f32[n] @align(4)
//   array x @parameter(1)
//   scalar n
//   run {
//     nest x { for i in 0..i64(n) free { x[i] = x[i] * 2.0 } }
//   }
//
// Declarations  var v: i64 @range(low, high) @multiple(4) @about(estimate) @dynamic @label(name)
//               buffer B: f32[M, N] @strides(s, 1) @align(4) @offsets(low, high) @values(low, high)
//                 @multiple(8) @swizzle(128) @coherent @constant @shared @local @typical_extent(n)
//                 @elements(E)
//                 @csr @csc @coo @pattern @levels(L0, L1) @like(A) @ragged(g) @blocks(L)
//               level L @lines(M) ...    reducer sum(ours: f32 = 0.0; theirs) { ours += theirs }
// Statements    let v = e    local a: f32[4] @zeroed    shared s: i32[32]    global t: f32[N]
//               a[i] = e     a[i] += e @atomic          a[i] max= e @disjoint
//               for i: i32 in 0..n step 2 unroll @sum(total) { }    for j in A[i, :] bind thread.x { }
//               for p in begin..end @line(L, i) { }                 if i < n @tail { }
//               while c { }  if c { } else { }          sync block "why"    sync warp    sync 8
//               copy 4 a[0] = B[i]    prefetch B[i]     arrive count[i] of n { }
//               fetch rank[i] = count[j] += 1
//               async copies { copy 8 s[0, i] = B[j] where j < n }    await copies 1 "why"
//               multiply 16 by 64 in 32 sums[0] += left[0, 0, 0] * right[0, 0, 0] @transposed
// Expressions   the language's operators and functions; +% -% *% /% %% <<% >>% may wrap
//               check(value, begin, end, "message", position)    shuffle(v, distance, width)
//               require(...) and require_argument(...), likewise
//               vote(c, width)    sum(for j in 0..n if c: e, empty = v)
// Launches      launch k { heading "text"  streams x, y  block.x b: i32 < n  thread.x t < 64  statements }
//               One that stands alone has its declarations after its name, and no braces.
//
// records.h lists the attributes of levels, bindings and steps. A literal such as 3_i32 or 1.5_f64 has that
// type. One with no suffix takes the type of what it meets, or else is i64 or f32. `i'1` is a second thing
// named i. In a text whose declarations start with `located`, `$1.3.5` before a node is its source, line and
// column.
#pragma once

#include <string_view>

#include "ir/module.h"
#include "ir/program.h"

namespace sparloom::ir {

// Declarations, then one expression.
Expr parse_expr(std::string_view text);
Stmt parse_stmt(std::string_view text);
Launch parse_launch(std::string_view text);
Program parse_program(std::string_view text);
Module parse_module(std::string_view text);

}  // namespace sparloom::ir
