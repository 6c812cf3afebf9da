#pragma once

// A thread has so little work that its choices at run time are a third of its instructions, which the card
// cannot hide. So a kernel may be made for one kind of call: the same code, with some of its arguments
// replaced by constants.

#include "kernels/grouped/groups.h"

namespace gpubench::kernels {

// What a call may need beyond the plainest. A kernel has no code for the features that it lacks.
enum Feature {
  kWeights = 1,
  kInterleaved = 2,  // A kernel with this one takes only calls that have it.
  kRaggedRows = 4,   // A row ends before its last group's threads do.
  kScalesInWords = 8,
  kSwizzledScales = 16,
  kScalesByExpert = 32,
  kPaddedTiles = 64,
  kPrefixRows = 128,
};

struct Unspecialized {
  using Functor = void;
  static constexpr int kFeatures = ~kInterleaved;
  static __device__ __forceinline__ const Groups& with_constants(const Groups& groups) { return groups; }
};

template <class FunctorType, DType kDType, Code kCode, ScaleRule::Kind kKind, int kFeatureSet>
struct Specialization {
  using Functor = FunctorType;
  static constexpr int kFeatures = kFeatureSet;

  static __device__ __forceinline__ Groups with_constants(Groups groups) {
    groups.dtype = kDType;
    groups.code = kCode;
    groups.rule.kind = kKind;
    groups.scales.in_bytes = kKind != ScaleRule::Kind::ratio;
    groups.pack_bytes = (kFeatures & kInterleaved) != 0 ? 32 : 16;
    if ((kFeatures & kWeights) == 0) groups.weights = nullptr;
    if ((kFeatures & kRaggedRows) == 0) groups.last_part = UINT32_MAX;
    if ((kFeatures & kScalesInWords) == 0) groups.scales.word_shift = 0;
    if ((kFeatures & kSwizzledScales) == 0) groups.scales.swizzled = false;
    if ((kFeatures & kScalesByExpert) == 0) groups.scales.by_expert = false;
    if ((kFeatures & kPaddedTiles) == 0) groups.has_padding = false;
    return groups;
  }
};

}  // namespace gpubench::kernels
