#include <sparloom/c.h>
#include <stdio.h>

#define EXPECT(condition) expect(condition, #condition)

static int failures = 0;

static void expect(int holds, const char* condition) {
  if (holds) return;
  fprintf(stderr, "failed: %s\nlast error: %s\n", condition, sparloom_last_error());
  ++failures;
}

static const char* const kKernels =
    "kernel square(A: csr<f64>[N, N]) -> (C: csr<f64>[N, N]) { C[i, k] = A[i, j] * A[j, k] }\n"
    "kernel both(A: bsr<f64, 1, 2>[M, K], T: coo<f64>[K]) -> (y: f64[M]) { y[i] = A[i, j] * T[j] }";
static const int64_t kOne = 1;
static const int64_t kTwo = 2;
static const int64_t kThree = 3;

static sparloom_kernel* compiled(const char* name) {
  const sparloom_compile_options options = {.size = sizeof options, .name = name};
  sparloom_kernel* kernel = NULL;
  EXPECT(sparloom_compile(kKernels, SPARLOOM_HOST, &options, &kernel) == SPARLOOM_OK);
  return kernel;
}

static void a_new_pattern(void) {
  const int32_t offsets[] = {0, 1, 2};
  const int32_t columns[] = {1, 0};
  double values[] = {2, 3};
  sparloom_matrix* result = NULL;
  EXPECT(sparloom_matrix_new(&result) == SPARLOOM_OK);
  sparloom_argument arguments[] = {{"A",
                                    SPARLOOM_SPARSE,
                                    {.sparse = {SPARLOOM_CSR,
                                                2,
                                                2,
                                                {offsets, SPARLOOM_I32, 1, &kThree},
                                                {columns, SPARLOOM_I32, 1, &kTwo},
                                                {values, SPARLOOM_F64, 1, &kTwo}}}},
                                   {"C", SPARLOOM_RESULT, {.result = result}}};
  sparloom_kernel* kernel = compiled("square");
  sparloom_sparse view = {0};
  EXPECT(sparloom_kernel_run(kernel, arguments, 2, NULL) == SPARLOOM_OK);
  EXPECT(sparloom_matrix_view(result, &view) == SPARLOOM_OK && view.values.shape[0] == 2 &&
         ((const double*)view.values.data)[1] == 6);

  sparloom_plan* plan = NULL;
  double squares[2] = {0};
  EXPECT(sparloom_kernel_plan(kernel, arguments, 1, NULL, &plan) == SPARLOOM_OK);
  EXPECT(sparloom_plan_pattern(plan, "C", result) == SPARLOOM_OK);
  values[0] = 5;
  arguments[1] = (sparloom_argument){"C", SPARLOOM_DENSE, {{squares, SPARLOOM_F64, 1, &kTwo}}};
  EXPECT(sparloom_plan_run(plan, arguments, 2, NULL) == SPARLOOM_OK);
  EXPECT(squares[0] == 15 && squares[1] == 15);
  sparloom_plan_free(plan);
  sparloom_kernel_free(kernel);
  EXPECT(sparloom_matrix_view(result, &view) == SPARLOOM_OK && view.format == SPARLOOM_CSR &&
         view.indices.type == SPARLOOM_I32 && ((const int32_t*)view.indices.data)[1] == 1);
  sparloom_matrix_free(result);
}

static void blocks_and_a_list(void) {
  const int32_t offsets[] = {0, 1};
  const int32_t block_column = 1;
  const double block[] = {10, 100};
  const int64_t block_shape[] = {1, 1, 2};
  const int64_t four = 4;
  const int64_t coordinates[] = {3, 0};
  const int64_t coordinates_shape[] = {1, 2};
  const double values[] = {7, 9};
  double y = 0;
  const sparloom_argument arguments[] = {
      {"A",
       SPARLOOM_SPARSE,
       {.sparse = {SPARLOOM_BSR,
                   1,
                   4,
                   {offsets, SPARLOOM_I32, 1, &kTwo},
                   {&block_column, SPARLOOM_I32, 1, &kOne},
                   {block, SPARLOOM_F64, 3, block_shape}}}},
      {"T",
       SPARLOOM_COO_TENSOR,
       {.coo_tensor =
            {1, &four, {coordinates, SPARLOOM_I64, 2, coordinates_shape}, {values, SPARLOOM_F64, 1, &kTwo}}}},
      {"y", SPARLOOM_DENSE, {{&y, SPARLOOM_F64, 1, &kOne}}}};
  sparloom_kernel* kernel = compiled("both");
  EXPECT(sparloom_kernel_run(kernel, arguments, 3, NULL) == SPARLOOM_OK);
  EXPECT(y == 700);
  sparloom_kernel_free(kernel);
}

int main(void) {
  a_new_pattern();
  blocks_and_a_list();
  return failures == 0 ? 0 : 1;
}
