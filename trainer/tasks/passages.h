// Cuts documents into the passages of ERNIE pre-training.
#pragma once

#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {

// A passage is whole sentences of one document, as many as fit; a sentence that is too long by
// itself is cut between words. Example::ids has no special tokens. Example::word_starts begins with
// where the second half starts, and goes on with where each word does.
class PassageCutter {
 public:
  PassageCutter(const TaskContext& context, ExampleSink add);

  // A line is a sentence, and a blank one ends the document.
  void AddLine(std::string_view line);
  void EndDocument();

 private:
  void AddWord(std::span<const int32_t> ids);
  std::vector<Ids> WordsOf(std::string_view sentence) const;

  const TaskContext& context_;
  ExampleSink add_;
  int64_t room_;
  Ids ids_;
  Ids word_starts_;
  Ids sentence_starts_;
};

}  // namespace lockstep::trainer
