// A decoder's weights, under llama.cpp's names and in its layouts.
#pragma once

#include "models/gguf/architecture.h"
#include "models/heads/network.h"

namespace lockstep::gguf {

inline constexpr char kTokenTable[] = "token_embd.weight";
inline constexpr char kPositionTable[] = "position_embd.weight";
inline constexpr char kOutputLayer[] = "output.weight";  // Absent if it is the token table.

// With any adapter merged, and all still in f32. They refer to `model`.
std::vector<StoredTensor> TensorsOf(const models::Network& model,
                                    const models::TransformerSpec& spec,
                                    const Architecture& architecture);

}  // namespace lockstep::gguf
