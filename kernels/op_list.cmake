# The elementwise ops, each a struct of this name in some header of kernels/ops.
# The order gives the values of the public enum, so add new ones at the end.
set(GPUBENCH_ELEMENTWISE_OPS
  silu_and_mul
  mul_and_silu
  gelu_and_mul
  gelu_tanh_and_mul
  fatrelu_and_mul
  swigluoai_and_mul
  silu
  gelu
  gelu_new
  gelu_fast
  quick_gelu
  relu2
  silu_and_mul_clamp
  situ_and_mul
  swiglustep_and_mul
  relu2_and_mul
  relu
  xielu
)
