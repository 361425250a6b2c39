// Trains a tiny BERT on a few words, and reads what it answers.
#pragma once

#include "tests/support/run.h"

namespace lockstep::small_bert {

inline std::string Folder() {
  Scratch("bert/vocab.txt",
          "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nfine\nfilm\n##s\n.\n北\n京\nnew\nyork\n");
  Scratch("bert/config.json",
          R"({"model_type": "bert", "vocab_size": 15, "hidden_size": 16, "num_attention_heads": 2,
              "num_hidden_layers": 1, "intermediate_size": 16, "max_position_embeddings": 32,
              "initializer_range": 0.2})");
  return ScratchPath("bert");
}

// Into "out". Returns the last line of the log.
inline Json Train(const std::string& file, const std::string& flags) {
  Lockstep("train --config_name=", Folder(), " --train_file=", file,
           " --output_dir=", ScratchPath("out"),
           " --overwrite_output_dir --max_steps=100 --learning_rate=0.01 --threads=1 ", flags);
  return JsonLines(ScratchPath("out/metrics.jsonl")).back();
}

inline Json::Array Predict(const std::string& file, const std::string& flags = "") {
  const std::string model =
      flags.starts_with("--program") ? "" : "--model_name_or_path=" + ScratchPath("out");
  return JsonLines(
      Scratch("answers", Lockstep("predict ", model, " --test_file=", file, " ", flags)));
}

// What `body` says on standard error, and then any error that it throws.
template <typename Body>
std::string Said(const Body& body) {
  testing::internal::CaptureStderr();
  const absl::Status status = CatchErrors([&] { body(); });
  return testing::internal::GetCapturedStderr() + std::string(status.message());
}

}  // namespace lockstep::small_bert
