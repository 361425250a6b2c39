// Finds the assistant's answers in a rendered conversation, for a template without `generation`
// tags.
//
// Nearly every template writes a message in one pass of a loop, so the assistant's turns are what
// those passes wrote. That needs no more rendering, and holds where a later message changes how an
// earlier one is written. An answer is its turn after the cue that the generation prompt gives.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/chat/jinja/interpreter.h"
#include "data/tokenizer/tokenizer.h"

namespace lockstep::chat {

bool IsFromAssistant(const jinja::TemplateValue& message);

// Gives the text of the first `count` messages.
using RenderStart = std::function<std::string(size_t count, bool add_generation_prompt)>;

// `whole` is the rendering of all `messages`, which watched those from the assistant.
std::vector<TextSpan> FindAnswers(const jinja::TemplateValue::Items& messages,
                                  const jinja::Rendering& whole, const RenderStart& render);

}  // namespace lockstep::chat
