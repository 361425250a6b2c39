// Reads the rows of token classification.
#pragma once

#include "trainer/tasks/labels/labels.h"

namespace lockstep::trainer {

// The tags of the training files, or else of the model.
Labels TagsOf(const TaskContext& context);

// A word's first token has its tag as its label, and all other tokens have kIgnoreLabel. Returns
// how many rows it truncated.
int64_t ReadTaggedRows(const TaskContext& context, const Labels& tags, DataFile& file,
                       const ExampleSink& add);

// Rows of text or of words, as Sentence::ToExample gives them. None is truncated.
void ReadSentences(const TaskContext& context, DataFile& file, const ExampleSink& add);

}  // namespace lockstep::trainer
