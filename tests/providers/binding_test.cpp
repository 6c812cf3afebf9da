// How CUDA sources are read and bound. No compiler runs, so these need no GPU.

#include "providers/signatures/binding.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "base/names.h"
#include "providers/kinds.h"
#include "support/cases.h"

namespace gpubench {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Code code_of(const std::string& text, const Tokens& flags = {}) {
  const std::filesystem::path file = testing::TempDir() + std::to_string(getpid()) + ".cu";
  std::ofstream(file) << text;
  Code code = read_code({file}, flags);
  std::filesystem::remove(file);
  return code;
}

// The call, or the doubts.
std::string bound(const std::string& text, const std::string& op = "silu") {
  const Code code = code_of(text);
  if (code.entry_points().size() != 1) return std::to_string(code.entry_points().size()) + " entries";
  const Binding binding =
      bind_function(code, *code.entry_points()[0], resolve(make_case(op, {3, 77}, DType::fp32)));
  return binding.doubts.empty() ? binding.call : "? " + join(binding.doubts, "; ");
}

std::string launch_of(const std::string& sizes, const std::string& body, const std::string& before = "") {
  const std::string call =
      bound(before + " __global__ void k(const float* x, float* y, " + sizes + ") {" + body + "}");
  return call.substr(0, call.find(">>>"));
}

TEST(Binding, AThreadAnElement) {
  for (const char* index :
       {"blockIdx.x * blockDim.x + threadIdx.x", "threadIdx.x + (size_t)blockDim.x * blockIdx.x",
        "static_cast<int64_t>(blockIdx.x) * static_cast<int64_t>(blockDim.x) + threadIdx.x"}) {
    EXPECT_EQ(launch_of("int n", std::string("i = ") + index), "k<<<(rows * d + 255) / 256, 256, 0") << index;
  }
}

TEST(Binding, TheBlockIsAsLargeAsTheKernelSays) {
  EXPECT_THAT(launch_of("int n", "i = blockIdx.x * B + threadIdx.x;", "constexpr int B = 64;"),
              HasSubstr("/ 64, 64,"));
  const std::string loop = "x += blockIdx.x * d; for (i = threadIdx.x; i < d; i += blockDim.x) y[i] = x[i];";
  EXPECT_EQ(launch_of("int d", loop), "k<<<rows, 256, 0");
  EXPECT_EQ(launch_of("int d", loop, "__launch_bounds__(128, 2)"), "k<<<rows, 128, 0");
  EXPECT_EQ(launch_of("int d", "__shared__ float sums[T];" + loop, "#define T 512\n"), "k<<<rows, 512, 0");
  EXPECT_EQ(launch_of("int d", "__shared__ float of_warps[32];" + loop), "k<<<rows, 256, 0");
  EXPECT_EQ(launch_of("int d", "using R = cub::BlockReduce<float, 1024>;" + loop), "k<<<rows, 1024, 0");
  EXPECT_EQ(launch_of("int d", "r = blockIdx.x; for (i = threadIdx.x; i < d; i += kThreads);",
                      "template <int kThreads>"),
            "k<256><<<rows, 256, 0");
}

TEST(Binding, OtherLaunchesAreNotGuessed) {
  const std::string flat = "i = blockIdx.x * blockDim.x + threadIdx.x;";
  EXPECT_EQ(launch_of("int rows, int d", flat + "r = blockIdx.y;"), "? the shape of its grid");
  EXPECT_EQ(launch_of("int rows, int d", flat + "r = threadIdx.y;"), "? the shape of its blocks");
  EXPECT_EQ(launch_of("int rows, int d", flat + "__shfl_xor_sync(~0, v, 1);"),
            "? how its threads share the work");
  EXPECT_EQ(launch_of("int n", flat + "extern __shared__ float s[];"), "? how much shared memory it needs");
  EXPECT_EQ(launch_of("int d", "y[blockIdx.x * d + threadIdx.x] = 0;"), "? how many threads a block needs");
  EXPECT_EQ(launch_of("int d", flat), "? which sizes it is written for");
}

TEST(Binding, AnNIsWhatTheOtherSizesLeave) {
  const std::string head = "void f(const float* x, float* y, ";
  EXPECT_EQ(bound(head + "int M, int N) {}"), "f(x, y = out, M = rows, N = d)");
  EXPECT_EQ(bound(head + "int N, int C) { g(N * C); }"), "f(x, y = out, N = rows, C = d)");
  EXPECT_EQ(bound(head + "int N, int K) { g(N * K); }"), "f(x, y = out, N = rows, K = d)");
  EXPECT_EQ(bound(head + "int H, int W) {}"), "f(x, y = out, H = rows, W = d)");
  EXPECT_EQ(bound(head + "int M, int N, int K) {}"), "? what `K` is");
  EXPECT_EQ(bound(head + "int B, int T, int C) {}"), "? what `T` is");
  EXPECT_EQ(bound(head + "int n, int d) { g(n / d); }"), "? what `n` is");
  EXPECT_EQ(bound(head + "int n) {}", "silu_and_mul"), "? what `n` is");
  EXPECT_EQ(bound(head + "int rows, int cols) { g(cols / 2); }", "silu_and_mul"), "? what `cols` is");
  EXPECT_EQ(bound("#define VEC 2\n" + head + "int rows, int d) { g(d / VEC); }", "silu_and_mul"),
            "f(x, y = out, rows, d)");
  EXPECT_EQ(bound("void f(const float4* x, float4* y, int n) {}"),
            "? whether its sizes count vectors or elements");
}

TEST(Binding, TheLauncherIsFoundAmongAProgramsFunctions) {
  EXPECT_EQ(bound(R"text(
    // void commented(float* a) {
    #define CHECK(call) do { if (call) puts("}"); } while (0)
    #define RUN(x, y) k<<<1, 1'024>>>(x, y, n)
    struct Timer { void start(float* at) {} };
    const char* usage = R"(void quoted(float* a) {)";
    __global__ void k(const float* x, float* y, int n) {}
    void on_cpu(const float* x, float* y, int n) {}
    void round_trip(float* x, float* y, int n) { f(cudaMemcpyHostToDevice); RUN(x, y); f(cudaMemcpyDeviceToHost); }
    static void inner(const float* x, float* y, int n) { RUN(x, y); }
    #ifdef __cplusplus
    extern "C" {
    #endif
    void solve(const float d_input[], float* d_output, const unsigned int size, cudaStream_t s = 0) {
      CHECK('{'); inner(d_input, d_output, size);
    }
    }
    int main(int argc, char** argv) { solve(0, 0, 0); }
  )text"),
            "solve(d_input = x, d_output = out, size = elements, s = stream)");
}

TEST(Binding, AnyPrefixOfASourceIsRead) {
  const std::string text =
      "#include <torch/all.h>\n#if defined(A)\n#else\n#define M(a) {a}\ntemplate <class T = "
      "V<int>> [[x]] T a::f([[y]] T* p, at::Tensor t, int = '\\'') { R\"(\")\"; }\n"
      "PYBIND11_MODULE(n, m) { m.def(\"f\", [](int a) {}); }";
  for (std::size_t size = 0; size < text.size(); ++size)
    EXPECT_LE(code_of(text.substr(0, size)).entry_points().size(), 1);
  EXPECT_EQ(code_of(text).exports.size(), 1);
}

TEST(Binding, ABindingBlockLendsItsFunctionsNames) {
  const Code code = code_of(R"text(
    #include <torch/extension.h>
    void silu_cuda(torch::Tensor& out, torch::Tensor const& x) {}
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
      m.def("forward", &silu_cuda, "SiLU");
      m.def("other", [](at::Tensor input, float eps) { return input; });
    })text");
  ASSERT_TRUE(code.is_extension());
  EXPECT_TRUE(code_of("torch::Tensor f(torch::Tensor x) {}").is_extension());
  EXPECT_FALSE(code_of("void f(cute::Tensor x) {}").is_extension());
  std::vector<std::string> found;
  found.reserve(code.exports.size());
  for (const Function& function : code.exports)
    found.push_back(function.name + " " + function.parameters[1].name);
  EXPECT_THAT(found, ElementsAre("forward x", "other eps"));
  EXPECT_FALSE(code_of("#include <ATen/ATen.h>\n#include <gpubench/plugin.h>\nvoid f(at::Tensor x) {}")
                   .is_extension());
}

TEST(Binding, MacrosFromFlagsCount) {
  const Code code = code_of("#ifndef T\n#define T float\n#endif\nvoid f(T* x) {}", {"-DT=half"});
  EXPECT_EQ(code.functions[0].parameters[0].type, "half");
}

TEST(Binding, ASourceNamesItsFilesAndItsFunction) {
  const SourceParts parts = parts_of_source("/a:b/c++/x.cpp+../y.cu:ops::f");
  EXPECT_THAT(parts.files, ElementsAre("/a:b/c++/x.cpp", "../y.cu"));
  EXPECT_EQ(parts.ending, ":ops::f");
  EXPECT_EQ(kind_of_source("torch:ops.aten.gelu").id, SourceKind::python_module);
}

}  // namespace
}  // namespace gpubench
