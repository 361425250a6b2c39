// What a model's files need for chat: another template, and the tokens at which it stops.
#pragma once

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// The tokenizer with the template that --chat_template_path names, if that is set.
std::optional<Tokenizer> WithGivenChatTemplate(std::optional<Tokenizer> tokenizer,
                                               const std::string& path);

// Adds to the "eos_token_id" of the model's generation_config.json any of `ends` that it lacks.
void StopGenerationAt(const Json::Array& ends, models::LoadedModel& loaded);

}  // namespace lockstep::trainer
