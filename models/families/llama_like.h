// What Llama shares with the families that grew from it: a decoder with RMS norm, rotary positions,
// grouped-query attention and a gated MLP, under the same keys and the same names of layers.
#pragma once

#include "models/families/built_in.h"

namespace lockstep::models {

// With no biases and no windows. A key that is missing or null has Llama's default.
TransformerSpec ReadLlamaLike(const Config& config, Pairing pairing = Pairing::kHalves);

// Adds the norms over each query head and each key head.
void AddHeadNorms(TransformerSpec& spec);

// The values of "layer_types".
inline constexpr char kFullAttention[] = "full_attention";
inline constexpr char kSlidingAttention[] = "sliding_attention";

// "sliding_window", or zero if that is null.
int64_t SlidingWindow(const Config& config);

// Gives `window` to each block that "layer_types" says is sliding. Without that key, slides(block)
// decides.
void AddWindows(const Config& config, int64_t window, const std::function<bool(int64_t)>& slides,
                TransformerSpec& spec);

// Refuses "rope_parameters" that are not under the names of those two types.
void RequireRotaryByLayerType(const Json& config);

// Part of a Family::screen, which leaves the keys of windows and of rotary positions to the family.
// `defaults` are those that differ from Llama's, and are written out where `config` lacks the key.
void ScreenLlamaLike(Json& config, const Json::Object& defaults);

// `class_name` begins the names of the heads' classes, as "Llama" does.
Family LlamaLikeFamily(std::string type, const std::string& class_name,
                       TransformerSpec (*read)(const Config& config), void (*screen)(Json& config));

}  // namespace lockstep::models
