// The layers on top of a transformer that fit it to a task.
#pragma once

#include <cstdint>

namespace lockstep::models {

// Each comment gives the ending of the class's name in Transformers.
enum class Head : uint8_t {
  kCausalLm,         // ForCausalLM
  kMaskedLm,         // ForMaskedLM
  kPretraining,      // ForPreTraining: masked LM, and the order of two sentences.
  kClassifier,       // ForSequenceClassification: classes, or one score.
  kSeq2Seq,          // ForConditionalGeneration
  kOwn,              // For the framework's own use: the model of a TrainerSpec that has no task.
  kTokenClassifier,  // ForTokenClassification
  kEmbedding,        // Model, with the pooling of sentence-transformers: a vector for each text.
};

}  // namespace lockstep::models
