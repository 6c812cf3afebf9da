#pragma once

// The arithmetic of a gated op and a dtype that are chosen at run time.
// Every thread takes the same branch, so a kernel's code is the sum of its choices, where templates would
// build their product.

#include "kernels/math/vectors.h"
#include "kernels/op_list.h"

namespace gpubench::kernels {

// The numbers in a vector of bf16 or fp16.
constexpr int kPackColumns = 8;

template <int kCount>
GPUBENCH_INLINE void decode_packs(DType dtype, const Vector* packs, float (*values)[kPackColumns]) {
  const auto as = [&](auto number) {
    static_for<kCount>([&](auto i) { decode_vector<decltype(number), 16>(packs[i], values[i]); });
  };
  dtype == DType::bf16 ? as(Bf16{}) : as(Fp16{});
}

GPUBENCH_INLINE Vector encode_pack(DType dtype, const float* values) {
  return dtype == DType::bf16 ? encode_vector<Bf16, 16>(values) : encode_vector<Fp16, 16>(values);
}

// Turns two vectors of pairs into a vector of each pair's first and one of its second.
GPUBENCH_INLINE void separate_pairs(Vector& first, Vector& second) {
  const Vector pairs[2] = {first, second};
  GPUBENCH_UNROLL
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t low = pairs[i / 2].word[i % 2 * 2];
    const std::uint32_t high = pairs[i / 2].word[i % 2 * 2 + 1];
    first.word[i] = (low & 0xFFFFU) | high << 16;
    second.word[i] = low >> 16 | (high & 0xFFFF0000U);
  }
}

GPUBENCH_INLINE void join_pairs(Vector& first, Vector& second) {
  Vector pairs[2];
  GPUBENCH_UNROLL
  for (int i = 0; i < 4; ++i) {
    pairs[i / 2].word[i % 2 * 2] = (first.word[i] & 0xFFFFU) | second.word[i] << 16;
    pairs[i / 2].word[i % 2 * 2 + 1] = first.word[i] >> 16 | (second.word[i] & 0xFFFF0000U);
  }
  first = pairs[0];
  second = pairs[1];
}

template <class Functor, class Number, int kCount>
GPUBENCH_INLINE void values_of(const float* gate, const float* up, Parameters p, float* y) {
  GPUBENCH_UNROLL
  for (int i = 0; i < kCount; ++i) y[i] = Functor::template value<Number>(gate[i], up[i], p);
}

// Replaces each operand by its gradient under `weight`, and returns the weight's own gradient.
template <class Functor, int kCount>
GPUBENCH_INLINE float differentiate(float* gate, float* up, const float* dy, float weight, Parameters p) {
  float dweight = 0;
  GPUBENCH_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const Gradients of = Functor::gradients(gate[i], up[i], dy[i] * weight, p);
    dweight = multiply_add(dy[i], of.value, dweight);
    gate[i] = of.dgate;
    up[i] = of.dup;
  }
  return dweight;
}

struct Formula {
  Parameters p;
  Activation op;  // a gated one

  // Calls visitor(functor, whether its operands may be interleaved). The commonest op is spared the jump
  // table. A kernel for one formula names its functor, so that no other is compiled.
  template <class OnlyFunctor = void, class Visitor>
  GPUBENCH_INLINE void visit(const Visitor& visitor) const {
    if constexpr (!std::is_void_v<OnlyFunctor>) {
      visitor(OnlyFunctor{}, true);
    } else {
      if (op == Activation::silu_and_mul) return visitor(FunctorOf<ops::silu_and_mul>{}, false);
      [[maybe_unused]] const bool is_built_in = visit_op(op, [&](auto chosen) {
        using Op = decltype(chosen);
        if constexpr (Op::kForm != Form::unary && !std::is_same_v<Op, ops::silu_and_mul>)
          visitor(FunctorOf<Op>{}, Op::kForm == Form::interleaved);
      });
#ifndef __CUDA_ARCH__
      if (!is_built_in) visitor(AddedFunctor{}, false);
#endif
    }
  }
};

}  // namespace gpubench::kernels
