/* Sparloom's C interface. It follows kernel.h, whose rules for threads, streams and plans hold here too.
 * A function that fails returns why, leaves its results null, and keeps a report for sparloom_last_error. */
#ifndef SPARLOOM_C_H
#define SPARLOOM_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPARLOOM_C_API __attribute__((visibility("default")))

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */

typedef enum {
  SPARLOOM_OK,
  SPARLOOM_ERROR_KERNEL,      /* in the program or its schedule */
  SPARLOOM_ERROR_ARGUMENT,    /* a call's arguments do not fit the program */
  SPARLOOM_ERROR_DATA,        /* a bad index, offset or divisor */
  SPARLOOM_ERROR_UNAVAILABLE, /* a back end, driver or device is missing */
  SPARLOOM_ERROR_OUT_OF_MEMORY,
  SPARLOOM_ERROR_DEVICE,  /* the driver failed */
  SPARLOOM_ERROR_INTERNAL /* a fault in Sparloom */
} sparloom_status;

/* Fields that hold these values are int32_t. */
enum {
  SPARLOOM_BOOL,
  SPARLOOM_I8,
  SPARLOOM_U8,
  SPARLOOM_I32,
  SPARLOOM_I64,
  SPARLOOM_F16,
  SPARLOOM_BF16,
  SPARLOOM_F32,
  SPARLOOM_F64,
  SPARLOOM_I16,
  SPARLOOM_U16,
  SPARLOOM_U32
};
enum { SPARLOOM_CSR, SPARLOOM_CSC, SPARLOOM_COO, SPARLOOM_BSR };
enum {
  SPARLOOM_DENSE,
  SPARLOOM_SPARSE,
  SPARLOOM_INTEGER,
  SPARLOOM_REAL,
  SPARLOOM_COO_TENSOR,
  SPARLOOM_RESULT
};
enum { SPARLOOM_BARRIERS_AUTO, SPARLOOM_BARRIERS_BLOCK, SPARLOOM_BARRIERS_MANUAL };

/* Where memory lives, and where a kernel runs. The simulator runs on the host's memory. */
#define SPARLOOM_HOST 0
#define SPARLOOM_CUDA(ordinal) (1 + (ordinal))
#define SPARLOOM_SIMULATOR (-1)

typedef struct {
  const void* data; /* the element at index 0 on every axis */
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements; null means row-major */
  int32_t device;
  int32_t read_only;
} sparloom_dense;

/* Its arrays have rank 1 and no gaps. In BSR, `rows` and `columns` count elements, the index arrays count
 * blocks, and the values are [blocks, rows, columns of one]. */
typedef struct {
  int32_t format;
  int64_t rows;
  int64_t columns;
  sparloom_dense offsets; /* in COO, the row of each entry */
  sparloom_dense indices; /* the column of each entry; in CSC, its row */
  sparloom_dense values;  /* a pattern parameter ignores it */
} sparloom_sparse;

/* A `coo` tensor with other than two axes. */
typedef struct {
  int32_t rank;
  const int64_t* shape;
  sparloom_dense coordinates; /* [rank, entries] */
  sparloom_dense values;
} sparloom_coo_tensor;

/* A sparse matrix that owns its arrays. A run fills it in, as the argument of a sparse output. */
typedef struct sparloom_matrix sparloom_matrix;

typedef struct {
  const char* name; /* of a parameter, or of a size that no tensor fixes */
  int32_t kind;     /* which of these it holds */
  union {
    sparloom_dense dense;
    sparloom_sparse sparse;
    int64_t integer;
    double real;
    sparloom_coo_tensor coo_tensor;
    sparloom_matrix* result;
  } value;
} sparloom_argument;

/* In both kinds of options, set `size` to the struct's sizeof. Zero is the default of every other field. */
typedef struct {
  size_t size;
  int32_t barriers;
  int32_t unchecked;
  int32_t deterministic;
  int32_t threads;
  void* context; /* for the functions below */
  /* Memory on the kernel's device, aligned to 64 bytes, or null if there is none. */
  void* (*allocate)(void* context, size_t bytes, void* stream);
  void (*release)(void* context, void* memory, void* stream);
  /* Calls task(closure, n) for each n below `count`, and returns when all are done. */
  void (*parallel_for)(void* context, int count, void (*task)(void* closure, int n), void* closure);
  /* The GPU to schedule for, such as "sm_86". */
  const char* arch;
  /* Gets each of the kernel's warnings once. If it is null, they go to standard error. */
  void (*on_warning)(void* context, const char* report);
  /* The kernel to take, if the text holds several. */
  const char* name;
  /* Lets a GPU's tensor cores multiply f32 too, with 10 bits of each operand's fraction. */
  int32_t tf32;
} sparloom_compile_options;

typedef struct {
  size_t size;
  const char* const* constant;
  size_t constant_count;
  int32_t tune;
  double tune_seconds;
  const char* tuning_file;
  void* stream; /* on which the arguments become ready */
  /* Sizes that may differ from run to run, such as a batch. */
  const char* const* dynamic;
  size_t dynamic_count;
} sparloom_plan_options;

typedef struct sparloom_kernel sparloom_kernel;
typedef struct sparloom_plan sparloom_plan;

SPARLOOM_C_API const char* sparloom_version(void);
/* The report of this thread's last failure. It lasts until the thread's next one. */
SPARLOOM_C_API const char* sparloom_last_error(void);
/* SPARLOOM_CUDA(0) if a GPU can be used, else SPARLOOM_HOST. */
SPARLOOM_C_API int32_t sparloom_best_device(void);

/* `options` may be null, here and for a plan. A `stream` is a cudaStream_t or a CUstream, or null. */
SPARLOOM_C_API sparloom_status sparloom_compile(const char* text, int32_t device,
                                                const sparloom_compile_options* options,
                                                sparloom_kernel** kernel);
SPARLOOM_C_API sparloom_status sparloom_kernel_run(const sparloom_kernel* kernel,
                                                   const sparloom_argument* arguments, size_t count,
                                                   void* stream);
SPARLOOM_C_API sparloom_status sparloom_kernel_check(const sparloom_kernel* kernel, void* stream);
SPARLOOM_C_API sparloom_status sparloom_kernel_plan(const sparloom_kernel* kernel,
                                                    const sparloom_argument* arguments, size_t count,
                                                    const sparloom_plan_options* options,
                                                    sparloom_plan** plan);
SPARLOOM_C_API sparloom_status sparloom_kernel_source(const sparloom_kernel* kernel,
                                                      const sparloom_argument* arguments, size_t count,
                                                      char** text);
SPARLOOM_C_API sparloom_status sparloom_kernel_explain(const sparloom_kernel* kernel,
                                                       const sparloom_argument* arguments, size_t count,
                                                       char** text);

SPARLOOM_C_API sparloom_status sparloom_plan_run(sparloom_plan* plan, const sparloom_argument* arguments,
                                                 size_t count, void* stream);
SPARLOOM_C_API sparloom_status sparloom_plan_check(sparloom_plan* plan, void* stream);
SPARLOOM_C_API sparloom_status sparloom_plan_set_values(sparloom_plan* plan, const char* name,
                                                        const sparloom_dense* values, void* stream);
SPARLOOM_C_API sparloom_status sparloom_plan_source(const sparloom_plan* plan, char** text);
SPARLOOM_C_API sparloom_status sparloom_plan_explain(const sparloom_plan* plan, char** text);

/* Gives `pattern` that of a sparse output, with no values. Its arrays are the plan's own. */
SPARLOOM_C_API sparloom_status sparloom_plan_pattern(const sparloom_plan* plan, const char* name,
                                                     sparloom_matrix* pattern);

SPARLOOM_C_API sparloom_status sparloom_matrix_new(sparloom_matrix** matrix);
/* The view lasts until the matrix is filled in again, or freed. */
SPARLOOM_C_API sparloom_status sparloom_matrix_view(const sparloom_matrix* matrix, sparloom_sparse* view);

/* These take null too. A plan may outlive its kernel, and a matrix both. */
SPARLOOM_C_API void sparloom_matrix_free(sparloom_matrix* matrix);
SPARLOOM_C_API void sparloom_kernel_free(sparloom_kernel* kernel);
SPARLOOM_C_API void sparloom_plan_free(sparloom_plan* plan);
SPARLOOM_C_API void sparloom_text_free(char* text);

/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
