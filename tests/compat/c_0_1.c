#include <sparloom/c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition)

static int failures = 0;

static void expect(int holds, const char* condition) {
  if (holds) return;
  fprintf(stderr, "failed: %s\nlast error: %s\n", condition, sparloom_last_error());
  ++failures;
}

static void* allocate(void* held, size_t bytes, void* stream) {
  (void)stream;
  ++*(int*)held;
  return aligned_alloc(64, (bytes + 63) / 64 * 64);
}

static void release(void* held, void* memory, void* stream) {
  (void)stream;
  --*(int*)held;
  free(memory);
}

static void in_turn(void* context, int count, void (*task)(void*, int), void* closure) {
  (void)context;
  for (int n = 0; n < count; ++n) task(closure, n);
}

int main(void) {
  const int32_t offsets[] = {0, 2, 2, 3};
  int64_t columns[] = {0, 2, 1};
  const double values[] = {1, 2, 3};
  const double x[] = {100, 10, 1};
  double y[3] = {0};
  const int64_t three = 3;
  const int64_t four = 4;
  const int64_t backwards = -1;
  const sparloom_dense x_view = {&x[2], SPARLOOM_F64, 1, &three, &backwards, SPARLOOM_HOST, 1};
  const sparloom_argument arguments[] = {{"A",
                                          SPARLOOM_SPARSE,
                                          {.sparse = {SPARLOOM_CSR,
                                                      3,
                                                      3,
                                                      {offsets, SPARLOOM_I32, 1, &four},
                                                      {columns, SPARLOOM_I64, 1, &three},
                                                      {values, SPARLOOM_F64, 1, &three}}}},
                                         {"x", SPARLOOM_DENSE, {.dense = x_view}},
                                         {"scale", SPARLOOM_REAL, {.real = 2}},
                                         {"M", SPARLOOM_INTEGER, {.integer = 3}},
                                         {"y", SPARLOOM_DENSE, {.dense = {y, SPARLOOM_F64, 1, &three}}}};

  int held = 0;
  const sparloom_compile_options options = {
      sizeof options, SPARLOOM_BARRIERS_AUTO, 0, 1, 2, &held, allocate, release, in_turn};
  sparloom_kernel* kernel = NULL;
  EXPECT(sparloom_compile("kernel", SPARLOOM_HOST, NULL, &kernel) == SPARLOOM_ERROR_KERNEL && kernel == NULL);
  EXPECT(sparloom_compile("kernel k(A: csr<f64>[M, K], x: f64[K], scale: f64) -> (y: f64[M]) {"
                          " y[i] = scale * A[i, j] * x[j] }",
                          SPARLOOM_HOST, &options, &kernel) == SPARLOOM_OK);
  EXPECT(sparloom_kernel_run(kernel, arguments, 5, NULL) == SPARLOOM_OK);
  EXPECT(sparloom_kernel_check(kernel, NULL) == SPARLOOM_OK);
  EXPECT(y[0] == 402 && y[1] == 0 && y[2] == 60);
  EXPECT(sparloom_kernel_run(kernel, arguments, 4, NULL) == SPARLOOM_ERROR_ARGUMENT);
  EXPECT(sparloom_kernel_run(NULL, arguments, 5, NULL) == SPARLOOM_ERROR_ARGUMENT);

  const char* const constant = "A";
  const sparloom_plan_options plan_options = {
      .size = sizeof plan_options, .constant = &constant, .constant_count = 1};
  sparloom_plan* plan = NULL;
  EXPECT(sparloom_kernel_plan(kernel, arguments, 5, &plan_options, &plan) == SPARLOOM_OK);
  columns[1] = 77;
  EXPECT(sparloom_kernel_run(kernel, arguments, 5, NULL) == SPARLOOM_ERROR_DATA);
  EXPECT(strstr(sparloom_last_error(), "77") != NULL);

  char* texts[4] = {NULL};
  EXPECT(sparloom_kernel_source(kernel, NULL, 0, &texts[0]) == SPARLOOM_OK);
  EXPECT(sparloom_kernel_explain(kernel, arguments, 5, &texts[1]) == SPARLOOM_OK);
  sparloom_kernel_free(kernel);
  EXPECT(sparloom_plan_source(plan, &texts[2]) == SPARLOOM_OK);
  EXPECT(sparloom_plan_explain(plan, &texts[3]) == SPARLOOM_OK);
  for (int at = 0; at < 4; ++at) {
    EXPECT(texts[at] != NULL && texts[at][0] != '\0');
    sparloom_text_free(texts[at]);
  }

  const sparloom_dense new_values = {x, SPARLOOM_F64, 1, &three};
  EXPECT(sparloom_plan_set_values(plan, "A", &new_values, NULL) == SPARLOOM_OK);
  EXPECT(sparloom_plan_run(plan, arguments + 1, 4, NULL) == SPARLOOM_OK);
  EXPECT(sparloom_plan_check(plan, NULL) == SPARLOOM_OK);
  EXPECT(y[0] == 2200 && y[1] == 0 && y[2] == 20);
  EXPECT(held > 0);
  sparloom_plan_free(plan);
  EXPECT(held == 0);
  EXPECT(sparloom_version()[0] != '\0');
  EXPECT(sparloom_best_device() == SPARLOOM_HOST || sparloom_best_device() == SPARLOOM_CUDA(0));
  return failures == 0 ? 0 : 1;
}
