// Gathers what --explain sees of one launch: its graph, CUPTI's trace, its machine code and its counters.

#include "devices/cuda/batches.h"

#include <cuda.h>
#include <cuda_occupancy.h>

#include <map>

#include "base/error.h"
#include "devices/cuda/cupti.h"
#include "kernels/jit/toolkit.h"

namespace gpubench {
namespace {

// The runtime knows only the kernels that it registered itself, and a plug-in or PyTorch has another runtime.
KernelRun kernel_of_node(cudaGraphNode_t node) {
  auto* get_params =
      kernels::driver_function<decltype(cuGraphKernelNodeGetParams)>("cuGraphKernelNodeGetParams_v2");
  auto* get_attribute = kernels::driver_function<decltype(cuFuncGetAttribute)>("cuFuncGetAttribute");
  auto* get_name = kernels::driver_function<CUresult(const char**, CUfunction)>("cuFuncGetName");
  CUDA_KERNEL_NODE_PARAMS params{};
  const char* name = nullptr;
  if (get_params == nullptr || get_name == nullptr || get_params(node, &params) != CUDA_SUCCESS ||
      get_name(&name, params.func) != CUDA_SUCCESS)
    throw MachineError("the driver would not describe a kernel of the graph");
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    get_attribute(&value, which, params.func);
    return value;
  };
  return {.name = name,
          .blocks = std::int64_t{params.gridDimX} * params.gridDimY * params.gridDimZ,
          .threads = static_cast<int>(params.blockDimX * params.blockDimY * params.blockDimZ),
          .registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS),
          .shared_bytes =
              attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) + static_cast<int>(params.sharedMemBytes),
          .local_bytes = attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)};
}

void read_graph(cudaGraph_t graph, Inspection& seen) {
  std::size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count), "reading the graph");
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count), "reading the graph");
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type), "reading the graph");
    if (type == cudaGraphNodeTypeKernel) seen.kernels.push_back(kernel_of_node(node));
    if (type == cudaGraphNodeTypeMemcpy || type == cudaGraphNodeTypeMemset) ++seen.copies;
    if (type != cudaGraphNodeTypeGraph) continue;
    cudaGraph_t child = nullptr;
    check(cudaGraphChildGraphNodeGetGraph(node, &child), "reading the graph");
    read_graph(child, seen);
  }
}

// A trace has the times, and only the graph has the local memory.
void read_trace(const std::vector<TraceRecord>& records, Inspection& seen) {
  if (records.empty()) throw MachineError("CUPTI reported no kernels");
  std::map<std::string, std::optional<int>> local_bytes;
  for (const KernelRun& kernel : std::exchange(seen.kernels, {}))
    local_bytes[kernel.name] = kernel.local_bytes;
  seen.copies = 0;
  for (const auto& [start_ns, end_ns, kernel] : records) {
    const double time_us = static_cast<double>(end_ns - start_ns) / 1e3;
    if (kernel) {
      KernelRun& added = seen.kernels.emplace_back(*kernel);
      added.time_us = time_us;
      added.local_bytes = local_bytes[added.name];
    } else {
      ++seen.copies;
      seen.copies_us += time_us;
    }
  }
}

int blocks_per_sm(const cudaDeviceProp& card, const KernelRun& kernel) {
  const cudaOccDeviceProp properties(card);
  cudaOccFuncAttributes attributes;
  attributes.maxThreadsPerBlock = card.maxThreadsPerBlock;
  attributes.numRegs = kernel.registers;
  attributes.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  attributes.maxDynamicSharedSizeBytes = card.sharedMemPerBlockOptin;
  const cudaOccDeviceState state;
  cudaOccResult result{};
  const cudaOccError error = cudaOccMaxActiveBlocksPerMultiprocessor(
      &result, &properties, &attributes, &state, kernel.threads, kernel.shared_bytes);
  return error == CUDA_OCC_SUCCESS ? result.activeBlocksPerMultiprocessor : 0;
}

std::int64_t pool_bytes_taken_by(int device, const std::function<void()>& work) {
  cudaMemPool_t pool = nullptr;
  std::uint64_t before = 0;
  std::uint64_t most = 0;
  if (cudaDeviceGetMemPool(&pool, device) != cudaSuccess) {
    cudaGetLastError();
    return 0;
  }
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &most), "watching the memory pool");
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &before), "watching the memory pool");
  work();
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &most), "watching the memory pool");
  return static_cast<std::int64_t>(std::max(most, before) - before);
}

}  // namespace

std::vector<KernelRun> kernels_in_capture(cudaStream_t stream, const std::function<void()>& launch) {
  Inspection seen;
  read_graph(capture_graph(stream, launch).get(), seen);
  return std::move(seen.kernels);
}

std::vector<KernelRun> kernels_in_trace(const std::function<void()>& launch) {
  const auto launch_and_wait = [&] {
    launch();
    check(cudaDeviceSynchronize(), "running");
  };
  Inspection seen;
  read_trace(trace_with_cupti(launch_and_wait), seen);
  return std::move(seen.kernels);
}

Inspection inspect_launch(int device, const BatchResources& resources, const BatchSpec& spec,
                          bool with_counters) {
  const auto wait = [] { check(cudaDeviceSynchronize(), "running"); };
  const auto launch = [&] {
    spec.launch(0);
    wait();
  };
  const auto prepare = [&] {
    spec.cache == CacheMode::cold ? resources.evict(spec.traffic) : spec.launch(0);
    wait();
  };
  Inspection seen{.pool_bytes = pool_bytes_taken_by(device, launch)};
  const auto gather = [&](EvidenceSource source, const std::function<void()>& ask) {
    try {
      ask();
    } catch (const MachineError& error) {
      seen.lacked[source] = error.what();
    }
  };
  gather(EvidenceSource::graph, [&] {
    if (spec.timer != Timer::graph) throw MachineError("only --timer graph captures one");
    read_graph(capture_graph(resources.stream, [&] { spec.launch(0); }).get(), seen);
  });
  std::shared_ptr<void> cupti;
  gather(EvidenceSource::code, [&] {
    cupti = attach_cupti();
    seen.cubins = cubins_launched_by(launch);
  });
  gather(EvidenceSource::trace, [&] {
    cupti = attach_cupti();
    prepare();
    read_trace(trace_with_cupti(launch), seen);
  });
  gather(EvidenceSource::counters, [&] {
    if (!with_counters) throw MachineError("they were not asked for");
    cupti = attach_cupti();
    seen.counters = count_with_cupti(device, prepare, launch);
  });
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, device), "describing the card");
  seen.threads_per_sm = card.maxThreadsPerMultiProcessor;
  for (KernelRun& kernel : seen.kernels) kernel.blocks_per_sm = blocks_per_sm(card, kernel);
  return seen;
}

}  // namespace gpubench
