#pragma once

// A pass's arithmetic on the CPU.
// It widens a few hundred columns to fp32, computes them and rounds them, each in a loop so simple that the
// compiler vectorises it.

#include <algorithm>
#include <cstring>

#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/passes.h"
#include "kernels/math/portable.h"

namespace gpubench::kernels::on_host {

// A functor as it is tuned for Number, whatever format it is asked for.
template <class Functor, class Number>
struct TunedFor {
  template <class>
  static float value(float gate, float up, Parameters p) {
    return Functor::template value<Number>(gate, up, p);
  }
};

// The pass with the same arithmetic for one column of fp32, and the format that its matrices really have.
template <class Pass>
struct Widened {
  using Column = typename Pass::template Narrow<4>;
  using Stored = Fp32;  // Its bits are copied as they are, which suits integers too.
};
template <class Functor, class Number, InputLayout kLayout, int kVector>
struct Widened<ForwardPass<Functor, Number, kLayout, kVector>> {
  using Column = typename ForwardPass<TunedFor<Functor, Number>, Fp32, kLayout>::template Narrow<4>;
  using Stored = Number;
};
template <class Functor, class Number, InputLayout kLayout, int kVector>
struct Widened<BackwardPass<Functor, Number, kLayout, kVector>> {
  using Column = typename BackwardPass<Functor, Fp32, kLayout>::template Narrow<4>;
  using Stored = Number;
};

struct HostPass {
  // Neighbouring columns of each matrix. An output may be one of the inputs.
  struct Columns {
    const char* input[kMostInputs];
    char* output[kMostOutputs];
    std::size_t count;
  };

  template <class Pass>
  static const HostPass& of() {
    return of_column<typename Widened<Pass>::Column, typename Widened<Pass>::Stored>();
  }

  void apply(Columns columns, Parameters parameters) const {
    Words words;
    while (columns.count > 0) {
      const std::size_t count = std::min(columns.count, kColumnsAtOnce);
      const std::size_t blocks = divide_up(count, kBlock);
      for (int i = 0; i < shape.inputs; ++i) {
        const std::size_t per_column = shape.input_bytes[i] / 4;
        to_words(columns.input[i], words.input[i], count * per_column);
        std::fill(words.input[i] + count * per_column, words.input[i] + blocks * kBlock * per_column, 0);
        columns.input[i] += count * per_column * stored_bytes;
      }
      arithmetic(words, blocks, parameters);
      for (int i = 0; i < shape.outputs; ++i) {
        const std::size_t per_column = shape.output_bytes[i] / 4;
        to_stored(words.output[i], columns.output[i], count * per_column);
        columns.output[i] += count * per_column * stored_bytes;
      }
      columns.count -= count;
    }
  }

  static constexpr std::size_t kColumnsAtOnce = 256;
  static constexpr std::size_t kBlock = 8;  // a SIMD register, so that `compute` needs no remainder loop

  // A column has two words in an interleaved matrix, and in one of 64-bit integers.
  struct alignas(32) Words {
    std::uint32_t input[kMostInputs][2 * kColumnsAtOnce];
    std::uint32_t output[kMostOutputs][2 * kColumnsAtOnce];
  };

  template <class Number>
  static void widen(const char* from, std::uint32_t* to, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i)
      to[i] = Fp32::encode(Number::decode(load_piece<typename Number::Bits>(from + i * kBytesOf<Number>)));
  }

  template <class Number>
  static void narrow(const std::uint32_t* from, char* to, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i)
      store_piece<typename Number::Bits>(to + i * kBytesOf<Number>, Number::encode(Fp32::decode(from[i])));
  }

  template <class Pass>
  static void compute(Words& words, std::size_t blocks, Parameters parameters) {
    using Shape = typename Pass::Shape;
    for (std::size_t column = 0; column < blocks * kBlock; ++column) {
      Vector in[Shape::kInputs] = {};
      Vector out[Shape::kOutputs];
      static_for<Shape::kInputs>([&](auto i) {
        constexpr int kWords = Shape::input_bytes(i) / 4;
        static_for<kWords>([&](auto word) { in[i].word[word] = words.input[i][column * kWords + word]; });
      });
      Pass::apply(in, out, parameters);
      static_for<Shape::kOutputs>([&](auto i) {
        constexpr int kWords = Shape::output_bytes(i) / 4;
        static_for<kWords>([&](auto word) { words.output[i][column * kWords + word] = out[i].word[word]; });
      });
    }
  }

  template <class Column, class Stored>
  [[gnu::noinline]] static const HostPass& of_column() {
    static const HostPass pass{kPackShape<typename Column::Shape>, kBytesOf<Stored>,
                               with_best_simd<widen<Stored>>(), with_best_simd<compute<Column>>(),
                               with_best_simd<narrow<Stored>>()};
    return pass;
  }

  PackShape shape;
  std::size_t stored_bytes;
  void (*to_words)(const char*, std::uint32_t*, std::size_t);
  void (*arithmetic)(Words&, std::size_t, Parameters);
  void (*to_stored)(const std::uint32_t*, char*, std::size_t);
};

}  // namespace gpubench::kernels::on_host
