// Recipes, as in recipes.h, for the encoders that grew from BERT and for the tasks on labels.
#pragma once

#include "tests/support/recipes.h"

namespace lockstep {

// `type` may also be a decoder's.
inline Json SmallEncoder(const std::string& type, int64_t heads = 2, int64_t layers = 2) {
  Json config = Json::Object{{"model_type", type},
                             {"vocab_size", 301},
                             {"hidden_size", heads * 6},
                             {"num_attention_heads", heads},
                             {"num_hidden_layers", layers},
                             {type == "distilbert" ? "hidden_dim" : "intermediate_size", 22},
                             {"max_position_embeddings", 70}};
  if (type != "modernbert") return config;
  for (const char* rate : {"attention", "embedding", "mlp", "classifier"})
    config.Set(absl::StrCat(rate, "_dropout"), 0.1);
  config.Set("pad_token_id", 0);
  config.Set("local_attention", 10);
  config.Set("classifier_pooling", "mean");
  return config;
}

// Texts of different lengths, with a column for each task.
inline std::string RowsForEachTask() {
  std::string rows;
  for (uint64_t row = 0; row < 23; ++row) {
    const auto text = [&](uint64_t key) {
      std::string letters;
      for (uint64_t i = 0; i <= FoldKey(key, row) % 25; ++i)
        letters += static_cast<char>('a' + FoldKey(row + key, i) % 26);
      return letters;
    };
    Json::Array words;
    Json::Array tags;
    for (uint64_t i = 0; i <= row % 4; ++i) {
      words.emplace_back(text(i).substr(0, 9));
      tags.emplace_back(std::array{"O", "B-X", "I-X"}[(row + i) % 3]);
    }
    const Json::Array topics = {"x", "y", "z"};
    const Json fields = Json::Object{
        {"text", text(1)},
        {"pair", text(2)},
        {"other", row % 3 == 0 ? "" : text(3)},
        {"label", row % 3 == 0 ? 1 : 0},
        {"topics", Json::Array(topics.begin() + static_cast<int>(row % 4), topics.end())},
        {"tokens", words},
        {"tags", tags}};
    rows += fields.ToString() + "\n";
  }
  return Scratch("tasks.jsonl", rows);
}

// Each ends a command from TrainCommand. A decoder has the first three.
inline std::vector<std::string> LabelTasks() {
  std::vector<std::string> tasks = {
      "classification --class_weights=balanced --label_smoothing_factor=0.1",
      "classification --label_column=topics --class_weights=y=3",
      "reranking --text_pair_column=pair",
      "token_classification --text_column=tokens --label_column=tags --class_weights=O=0.5",
      "embedding --text_pair_column=pair --negative_column=other"};
  for (std::string& task : tasks) {
    task = absl::StrCat("--task=", task, " --tokenizer_name=bytes --validation_split_percentage=20",
                        " --train_file=", RowsForEachTask(), " ");
  }
  return tasks;
}

}  // namespace lockstep
