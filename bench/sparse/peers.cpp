#include "bench/sparse/peers.h"

// Its older functions have no successor that does the same.
#define DISABLE_CUSPARSE_DEPRECATED
#include <cusparse.h>

#include <limits>

#include "bench/gpu/cusparse_calls.h"

namespace bench {
namespace {

constexpr double kOne = 1;
constexpr double kZero = 0;

std::shared_ptr<cusparseSpGEMMDescr> make_state() {
  cusparseSpGEMMDescr_t state = nullptr;
  require(cusparseSpGEMM_createDescr(&state));
  return {state, cusparseSpGEMM_destroyDescr};
}

// It has only its offsets so far.
std::shared_ptr<cusparseSpMatDescr> describe_result(const sl::SparseMatrix& c) {
  return describe({c.format, c.rows, c.columns, c.offsets, {.shape = {0}}, {.type = sl::f64}});
}

int entries_of(const sl::SparseView& matrix) { return static_cast<int>(matrix.indices.shape[0]); }

}  // namespace

Peers::Peers(const Machine& machine) : machine_(machine) {
  uint64_t all = std::numeric_limits<uint64_t>::max();
  cudaMemPool_t pool = nullptr;
  require(cudaDeviceGetDefaultMemPool(&pool, machine.target().ordinal));
  require(cudaMemPoolTrimTo(pool, 0));
  require(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all));
  cusparseHandle_t handle = nullptr;
  require(cusparseCreate(&handle));
  handle_.reset(handle, cusparseDestroy);
  require(cusparseSetStream(handle, machine.stream()));
  cusparseMatDescr_t general = nullptr;
  require(cusparseCreateMatDescr(&general));
  general_.reset(general, cusparseDestroyMatDescr);
}

sl::Array Peers::allocate(sl::Type type, int64_t length) const {
  sl::DenseView view = {nullptr, type, {length}, {}, machine_.target().device()};
  void* memory = nullptr;
  require(cudaMallocAsync(&memory, std::max<size_t>(bytes_of(view), 1), machine_.stream()));
  view.data = memory;
  return {view, {memory, [stream = machine_.stream()](void* held) { cudaFreeAsync(held, stream); }}};
}

// `step(bytes, buffer)` gives the size of its buffer if it has none, and otherwise does its work.
template <class Step>
sl::Array Peers::with_buffer(const Step& step) const {
  size_t bytes = 0;
  require(step(&bytes, nullptr));
  const sl::Array buffer = allocate(sl::u8, static_cast<int64_t>(bytes));
  require(step(&bytes, buffer.data()));
  return buffer;
}

void Peers::give_room(cusparseSpMatDescr* described, sl::SparseMatrix& matrix) const {
  int64_t entries = 0;
  require(cusparseSpMatGetSize(described, &matrix.rows, &matrix.columns, &entries));
  matrix.indices = allocate(sl::i32, entries);
  matrix.values = allocate(sl::f64, entries);
  require(
      cusparseCsrSetPointers(described, matrix.offsets.data(), matrix.indices.data(), matrix.values.data()));
}

sl::SparseMatrix Peers::multiply(cusparseSpMatDescr* a, cusparseSpMatDescr* b, sl::SparseMatrix c,
                                 bool is_frugal) const {
  c.offsets = allocate(sl::i32, c.rows + 1);
  const auto result = describe_result(c);
  const auto state = make_state();
  const auto step = [&](auto function) {
    return [&, function](auto... last) {
      return function(handle_.get(), kAsItIs, kAsItIs, &kOne, a, b, &kZero, result.get(), CUDA_R_64F,
                      is_frugal ? CUSPARSE_SPGEMM_ALG3 : CUSPARSE_SPGEMM_DEFAULT, state.get(), last...);
    };
  };
  const sl::Array estimates = with_buffer(step(cusparseSpGEMM_workEstimation));
  sl::Array products;
  if (is_frugal) {
    constexpr float kShareAtOnce = 0.2F;
    size_t needed = 0;
    with_buffer([&](size_t* bytes, void* buffer) {
      return step(cusparseSpGEMM_estimateMemory)(kShareAtOnce, bytes, buffer, &needed);
    });
    products = allocate(sl::u8, static_cast<int64_t>(needed));
    require(step(cusparseSpGEMM_compute)(&needed, products.data()));
  } else {
    products = with_buffer(step(cusparseSpGEMM_compute));
  }
  give_room(result.get(), c);
  require(step(cusparseSpGEMM_copy)());
  return c;
}

Peers::Call Peers::product(const sl::SparseView& a, const sl::SparseView& b) const {
  const auto call = [this, left = describe(a), right = describe(b),
                     c = sl::SparseMatrix{sl::Format::csr, a.rows, b.columns}](bool is_frugal) {
    return multiply(left.get(), right.get(), c, is_frugal);
  };
  try {
    call(false);
    return [call] { return call(false); };
  } catch (const std::runtime_error&) {
    return [call] { return call(true); };
  }
}

Peers::Call Peers::reused_product(const sl::SparseView& a, const sl::SparseView& b) const {
  sl::SparseMatrix c = {sl::Format::csr, a.rows, b.columns, allocate(sl::i32, a.rows + 1)};
  const auto left = describe(a);
  const auto right = describe(b);
  const auto result = describe_result(c);
  const auto state = make_state();
  const auto step = [&](auto function) {
    return [&, function](auto... last) {
      return function(handle_.get(), kAsItIs, kAsItIs, left.get(), right.get(), result.get(),
                      CUSPARSE_SPGEMM_DEFAULT, state.get(), last...);
    };
  };
  std::vector<sl::Array> held;
  try {
    held.push_back(with_buffer(step(cusparseSpGEMMreuse_workEstimation)));
    std::array<size_t, 3> bytes = {};
    const auto count_entries = [&](void* first, void* second, void* third) {
      require(step(cusparseSpGEMMreuse_nnz)(bytes.data(), first, &bytes[1], second, &bytes[2], third));
    };
    count_entries(nullptr, nullptr, nullptr);
    for (const size_t each : bytes) held.push_back(allocate(sl::u8, static_cast<int64_t>(each)));
    count_entries(held[1].data(), held[2].data(), held[3].data());
    give_room(result.get(), c);
    machine_.fill(c.values, 0);
    held.push_back(with_buffer(step(cusparseSpGEMMreuse_copy)));
  } catch (const std::runtime_error&) {
    return {};
  }
  return [this, left, right, result, state, held, c] {
    require(cusparseSpGEMMreuse_compute(handle_.get(), kAsItIs, kAsItIs, &kOne, left.get(), right.get(),
                                        &kZero, result.get(), CUDA_R_64F, CUSPARSE_SPGEMM_DEFAULT,
                                        state.get()));
    return c;
  };
}

Peers::Call Peers::sum(const sl::SparseView& a, const sl::SparseView& b) const {
  return [this, a, b] {
    sl::SparseMatrix c = {sl::Format::csr, a.rows, a.columns, allocate(sl::i32, a.rows + 1)};
    const auto rows = static_cast<int>(a.rows);
    const auto columns = static_cast<int>(a.columns);
    cusparseMatDescr* const general = general_.get();
    const auto with_values = [&](auto function, auto last) {
      require(function(
          handle_.get(), rows, columns, &kOne, general, entries_of(a), pointer_of<double>(a.values),
          pointer_of<int>(a.offsets), pointer_of<int>(a.indices), &kOne, general, entries_of(b),
          pointer_of<double>(b.values), pointer_of<int>(b.offsets), pointer_of<int>(b.indices), general,
          pointer_of<double>(c.values), pointer_of<int>(c.offsets), pointer_of<int>(c.indices), last));
    };
    size_t bytes = 0;
    with_values(cusparseDcsrgeam2_bufferSizeExt, &bytes);
    const sl::Array buffer = allocate(sl::u8, static_cast<int64_t>(bytes));
    int entries = 0;
    require(cusparseXcsrgeam2Nnz(handle_.get(), rows, columns, general, entries_of(a),
                                 pointer_of<int>(a.offsets), pointer_of<int>(a.indices), general,
                                 entries_of(b), pointer_of<int>(b.offsets), pointer_of<int>(b.indices),
                                 general, pointer_of<int>(c.offsets), &entries, buffer.data()));
    c.indices = allocate(sl::i32, entries);
    c.values = allocate(sl::f64, entries);
    with_values(cusparseDcsrgeam2, buffer.data());
    return c;
  };
}

std::function<void()> Peers::block_spmv(const sl::SparseView& a, const sl::DenseView& x,
                                        const sl::DenseView& y) const {
  return [this, a, x, y] {
    const auto side = static_cast<int>(a.values.shape[1]);
    require(cusparseDbsrmv(handle_.get(), CUSPARSE_DIRECTION_ROW, kAsItIs, static_cast<int>(a.rows / side),
                           static_cast<int>(a.columns / side), entries_of(a), &kOne, general_.get(),
                           pointer_of<double>(a.values), pointer_of<int>(a.offsets),
                           pointer_of<int>(a.indices), side, pointer_of<double>(x), &kZero,
                           pointer_of<double>(y)));
  };
}

}  // namespace bench
