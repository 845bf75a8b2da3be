#include "bench/gpu/vendor.h"

#include <cublas_v2.h>
#include <cusparse.h>
#include <fmt/format.h>

#include "bench/gpu/by_hand.h"
#include "bench/gpu/cusparse_calls.h"

namespace bench {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr double kOneDouble = 1;
constexpr double kZeroDouble = 0;
constexpr std::array<std::pair<const char*, cusparseSpMVAlg_t>, 2> kSpmvAlgorithms = {
    {{"ALG1", CUSPARSE_SPMV_CSR_ALG1}, {"ALG2", CUSPARSE_SPMV_CSR_ALG2}}};

using bench::require;
void require(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(fmt::format("cuBLAS: {}", cublasGetStatusString(status)));
  }
}

std::shared_ptr<cusparseDnMatDescr> describe_matrix(const sl::DenseView& x) {
  const bool by_row = x.strides.empty();
  cusparseDnMatDescr_t descriptor = nullptr;
  require(cusparseCreateDnMat(&descriptor, x.shape[0], x.shape[1], by_row ? x.shape[1] : x.strides[1],
                              pointer_of(x), type_of(x), by_row ? CUSPARSE_ORDER_ROW : CUSPARSE_ORDER_COL));
  return {descriptor, cusparseDestroyDnMat};
}

std::shared_ptr<cusparseDnVecDescr> describe_vector(const sl::DenseView& x) {
  cusparseDnVecDescr_t descriptor = nullptr;
  require(cusparseCreateDnVec(&descriptor, x.shape[0], pointer_of(x), type_of(x)));
  return {descriptor, cusparseDestroyDnVec};
}

// The three steps of an operation take the same arguments but for the last. `call(step, last)` makes one.
template <class Call, class Measure, class Step, class Run>
std::function<void()> prepare(const Machine& machine, const Call& call, Measure measure, Step preprocess,
                              Run run) {
  size_t bytes = 0;
  if (call(measure, &bytes) != CUSPARSE_STATUS_SUCCESS) return {};
  const std::shared_ptr<void> buffer = machine.allocate(bytes);
  // An algorithm with nothing to preprocess may refuse to.
  if (preprocess != nullptr) call(preprocess, buffer.get());
  if (call(run, buffer.get()) != CUSPARSE_STATUS_SUCCESS) return {};
  machine.synchronize();
  return [call, run, buffer] { require(call(run, buffer.get())); };
}

void add(Contenders& contenders, const char* name, std::function<void()> run) {
  if (run) contenders.push_back({name, std::move(run)});
}

// Copies of packed matrices, each aligned as cuBLAS wants, and the table of their addresses.
struct Unpacked {
  std::vector<std::shared_ptr<void>> matrices;
  std::vector<size_t> bytes;
  std::shared_ptr<void> table;

  float* const* addresses() const { return static_cast<float* const*>(table.get()); }
};

Unpacked unpack(const Machine& machine, const sl::DenseView& packed, const std::vector<int>& rows,
                const std::vector<int>& columns) {
  Unpacked result;
  std::vector<void*> addresses;
  const char* next = pointer_of<char>(packed);
  for (size_t g = 0; g < rows.size(); ++g) {
    const size_t bytes = result.bytes.emplace_back(sizeof(float) * rows[g] * columns[g]);
    addresses.push_back(result.matrices.emplace_back(machine.allocate(bytes)).get());
    machine.copy(addresses.back(), next, bytes);
    next += bytes;
  }
  result.table = machine.allocate(addresses.size() * sizeof(void*));
  machine.copy(result.table.get(), static_cast<const void*>(addresses.data()),
               addresses.size() * sizeof(void*));
  return result;
}

}  // namespace

cusparseHandle_t Vendor::sparse() {
  if (!sparse_) {
    cusparseHandle_t handle = nullptr;
    require(cusparseCreate(&handle));
    sparse_.reset(handle, cusparseDestroy);
    require(cusparseSetStream(handle, machine_.stream()));
  }
  return sparse_.get();
}

cublasHandle_t Vendor::blas() {
  constexpr size_t kWorkspaceBytes = size_t{32} << 20;
  if (!blas_) {
    cublasHandle_t handle = nullptr;
    require(cublasCreate(&handle));
    blas_.reset(handle, cublasDestroy);
    require(cublasSetStream(handle, machine_.stream()));
    blas_workspace_ = machine_.allocate(kWorkspaceBytes);
    require(cublasSetWorkspace(handle, blas_workspace_.get(), kWorkspaceBytes));
  }
  return blas_.get();
}

Vendor::Call Vendor::prepare_spmm(int algorithm, bool preprocess, const sl::SparseView& a,
                                  const sl::DenseView& b, const sl::DenseView& c) {
  const auto call = [handle = sparse(), algorithm, a = describe(a), b = describe_matrix(b),
                     c = describe_matrix(c)](auto step, auto last) {
    cusparseSetPointerMode(handle, CUSPARSE_POINTER_MODE_HOST);
    return step(handle, kAsItIs, kAsItIs, &kOne, a.get(), b.get(), &kZero, c.get(), CUDA_R_32F,
                static_cast<cusparseSpMMAlg_t>(algorithm), last);
  };
  return prepare(machine_, call, cusparseSpMM_bufferSize, preprocess ? cusparseSpMM_preprocess : nullptr,
                 cusparseSpMM);
}

Vendor::Call Vendor::prepare_spmv(int algorithm, const sl::SparseView& a, bool transposed,
                                  const sl::DenseView& x, const sl::DenseView& y, const Factors& factors) {
  const auto call = [handle = sparse(), algorithm, transposed, factors, a = describe(a),
                     x = describe_vector(x), y = describe_vector(y)](auto step, auto last) {
    cusparseSetPointerMode(handle,
                           factors.on_device ? CUSPARSE_POINTER_MODE_DEVICE : CUSPARSE_POINTER_MODE_HOST);
    return step(handle, transposed ? CUSPARSE_OPERATION_TRANSPOSE : kAsItIs, factors.product, a.get(),
                x.get(), factors.old, y.get(), CUDA_R_64F, static_cast<cusparseSpMVAlg_t>(algorithm), last);
  };
  return prepare(machine_, call, cusparseSpMV_bufferSize, cusparseSpMV_preprocess, cusparseSpMV);
}

Contenders Vendor::spmm(const sl::SparseView& a, const sl::DenseView& b, const sl::DenseView& c) {
  Contenders contenders;
  add(contenders, "ALG1", prepare_spmm(CUSPARSE_SPMM_CSR_ALG1, true, a, b, c));
  add(contenders, "ALG2", prepare_spmm(CUSPARSE_SPMM_CSR_ALG2, true, a, b, c));
  add(contenders, "ALG3", prepare_spmm(CUSPARSE_SPMM_CSR_ALG3, true, a, b, c));
  return contenders;
}

Contenders Vendor::spmm_unprepared(const sl::SparseView& a, const sl::DenseView& b, const sl::DenseView& c) {
  Contenders contenders;
  add(contenders, "", prepare_spmm(CUSPARSE_SPMM_ALG_DEFAULT, false, a, b, c));
  return contenders;
}

Contenders Vendor::spmv(const sl::SparseView& a, bool transposed, const sl::DenseView& x,
                        const sl::DenseView& y) {
  Contenders contenders;
  for (const auto& [name, algorithm] : kSpmvAlgorithms) {
    add(contenders, name, prepare_spmv(algorithm, a, transposed, x, y, {&kOneDouble, &kZeroDouble, false}));
  }
  return contenders;
}

Contenders Vendor::sddmm(const sl::SparseView& s, const sl::DenseView& x, const sl::DenseView& y) {
  const auto call = [handle = sparse(), s = describe(s), x = describe_matrix(x), y = describe_matrix(y)](
                        auto step, auto last) {
    cusparseSetPointerMode(handle, CUSPARSE_POINTER_MODE_HOST);
    return step(handle, kAsItIs, CUSPARSE_OPERATION_TRANSPOSE, &kOne, x.get(), y.get(), &kZero, s.get(),
                CUDA_R_32F, CUSPARSE_SDDMM_ALG_DEFAULT, last);
  };
  Contenders contenders;
  add(contenders, "",
      prepare(machine_, call, cusparseSDDMM_bufferSize, cusparseSDDMM_preprocess, cusparseSDDMM));
  return contenders;
}

Contenders Vendor::lsqr_step(const sl::SparseView& a, const LsqrState& state, double alpha) {
  Contenders contenders;
  for (const auto& [forward_name, forward_algorithm] : kSpmvAlgorithms) {
    for (const auto& [backward_name, backward_algorithm] : kSpmvAlgorithms) {
      // 1, then the negation and the inverse of the latest norm.
      const std::array<double, 3> start = {1, -alpha, 1 / alpha};
      const std::shared_ptr<void> memory = machine_.allocate(sizeof(start));
      auto* scalars = static_cast<double*>(memory.get());
      machine_.copy(scalars, start.data(), sizeof(start));
      const Factors factors{scalars, scalars + 1, true};
      const Call forward = prepare_spmv(forward_algorithm, a, false, state.v, state.u, factors);
      const Call backward = prepare_spmv(backward_algorithm, a, true, state.u, state.v, factors);
      if (!forward || !backward) continue;
      const auto normalise = [handle = blas(), stream = machine_.stream(), memory, scalars](
                                 const sl::DenseView& x, const sl::DenseView& norm) {
        const auto count = static_cast<int>(x.shape[0]);
        require(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
        require(cublasDnrm2(handle, count, pointer_of<double>(x), 1, pointer_of<double>(norm)));
        require(launch_negate_and_invert(pointer_of<double>(norm), scalars + 1, stream));
        require(cublasDscal(handle, count, scalars + 2, pointer_of<double>(x), 1));
      };
      contenders.push_back({fmt::format("{}, {}", forward_name, backward_name), [=] {
                              forward();
                              normalise(state.u, state.beta);
                              backward();
                              normalise(state.v, state.alpha);
                            }});
    }
  }
  return contenders;
}

// cuBLAS is column-major, so these two compute the transposed product.
Contenders Vendor::gemm(const sl::DenseView& a, const sl::DenseView& b, const sl::DenseView& c) {
  const auto m = static_cast<int>(a.shape[0]);
  const auto k = static_cast<int>(a.shape[1]);
  const auto n = static_cast<int>(b.shape[1]);
  return {{"", [=, handle = blas()] {
             require(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
             require(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &kOne, pointer_of<float>(b), k,
                                 pointer_of<float>(a), k, &kZero, pointer_of<float>(c), n));
           }}};
}

Contenders Vendor::grouped_gemm(const std::vector<GemmShape>& shapes, const sl::DenseView& a,
                                const sl::DenseView& b, const sl::DenseView& c) {
  const size_t count = shapes.size();
  std::vector<int> m(count);
  std::vector<int> k(count);
  std::vector<int> n(count);
  for (size_t g = 0; g < count; ++g) {
    m[g] = static_cast<int>(shapes[g].m);
    k[g] = static_cast<int>(shapes[g].k);
    n[g] = static_cast<int>(shapes[g].n);
  }
  const Unpacked products = unpack(machine_, c, m, n);
  const auto run = [=, handle = blas(), lefts = unpack(machine_, a, m, k), rights = unpack(machine_, b, k, n),
                    plain = std::vector(count, CUBLAS_OP_N), ones = std::vector(count, kOne),
                    zeros = std::vector(count, kZero), sizes = std::vector(count, 1)] {
    require(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
    require(cublasSgemmGroupedBatched(handle, plain.data(), plain.data(), n.data(), m.data(), k.data(),
                                      ones.data(), rights.addresses(), n.data(), lefts.addresses(), k.data(),
                                      zeros.data(), products.addresses(), n.data(), static_cast<int>(count),
                                      sizes.data()));
  };
  const auto collect = [this, products, c] {
    char* next = pointer_of<char>(c);
    for (size_t g = 0; g < products.bytes.size(); next += products.bytes[g++]) {
      machine_.copy(next, products.matrices[g].get(), products.bytes[g]);
    }
  };
  return {{"", run, collect}};
}

}  // namespace bench
