#pragma once

// A pass's arithmetic on the CPU. It widens a few hundred columns to fp32, computes them and rounds them,
// each in a loop so simple that the compiler vectorises it.

#include <algorithm>
#include <cstring>

#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/passes.h"
#include "kernels/host_simd.h"

namespace gpubench::kernels::on_host {

// A function as it is tuned for Number, whatever format it is asked for.
template <class Function, class Number>
struct TunedFor : Function {
  template <class>
  static float tuned(float x, Parameters p) {
    return Function::template tuned<Number>(x, p);
  }
};

// The pass with the same arithmetic for one column of fp32, and the format that its matrices really have.
template <class Pass>
struct Widened {
  using Column = typename Pass::template Narrow<4>;
  using Stored = Fp32;  // Its bits are copied as they are, which suits integers too.
};
template <class Math, class Multiplier, class Number, Feed kFeed, int kVector>
struct Widened<ForwardPass<Math, Multiplier, Number, kFeed, kVector>> {
  using Column = typename ForwardPass<TunedFor<Math, Number>, TunedFor<Multiplier, Number>, Fp32,
                                      kFeed>::template Narrow<4>;
  using Stored = Number;
};
template <class Math, class Multiplier, class Number, Feed kFeed, int kVector>
struct Widened<BackwardPass<Math, Multiplier, Number, kFeed, kVector>> {
  using Column = typename BackwardPass<Math, Multiplier, Fp32, kFeed>::template Narrow<4>;
  using Stored = Number;
};

class HostPass {
 public:
  // Neighbouring columns of each matrix. An output may be one of the inputs.
  struct Columns {
    const char* input[kMostInputs];
    char* output[kMostOutputs];
    std::size_t count;
  };

  template <class Pass>
  static const HostPass& of() {
    using Column = typename Widened<Pass>::Column;
    using Stored = typename Widened<Pass>::Stored;
    static const HostPass pass(kItemShape<typename Column::Shape>, kBytesOf<Stored>,
                               quickest<widen<Stored>>(), quickest<compute<Column>>(),
                               quickest<narrow<Stored>>());
    return pass;
  }

  void apply(Columns columns, Parameters parameters) const {
    Words words;
    while (columns.count > 0) {
      const std::size_t count = std::min(columns.count, kColumnsAtOnce);
      const std::size_t blocks = divide_up(count, kBlock);
      for (int i = 0; i < shape_.inputs; ++i) {
        const std::size_t per_column = shape_.input_bytes[i] / 4;
        widen_(columns.input[i], words.input[i], count * per_column);
        std::fill(words.input[i] + count * per_column, words.input[i] + blocks * kBlock * per_column, 0);
        columns.input[i] += count * per_column * stored_bytes_;
      }
      compute_(words, blocks, parameters);
      for (int i = 0; i < shape_.outputs; ++i) {
        const std::size_t per_column = shape_.output_bytes[i] / 4;
        narrow_(words.output[i], columns.output[i], count * per_column);
        columns.output[i] += count * per_column * stored_bytes_;
      }
      columns.count -= count;
    }
  }

 private:
  static constexpr std::size_t kColumnsAtOnce = 256;
  static constexpr std::size_t kBlock =
      8;  // a register's worth, so that `compute` needs no loop for the rest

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

  using Widen = void (*)(const char*, std::uint32_t*, std::size_t);
  using Compute = void (*)(Words&, std::size_t, Parameters);
  using Narrow = void (*)(const std::uint32_t*, char*, std::size_t);

  HostPass(const ItemShape& shape, std::size_t stored_bytes, Widen to_words, Compute arithmetic,
           Narrow to_stored)
      : shape_(shape),
        stored_bytes_(stored_bytes),
        widen_(to_words),
        compute_(arithmetic),
        narrow_(to_stored) {}

  ItemShape shape_;
  std::size_t stored_bytes_;
  Widen widen_;
  Compute compute_;
  Narrow narrow_;
};

}  // namespace gpubench::kernels::on_host
