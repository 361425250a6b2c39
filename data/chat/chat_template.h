// Conversations to text and token ids, by a model's chat template, as Transformers gives them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "io/json.h"

namespace lockstep {

struct Conversation {
  Json messages;  // A list of objects, each with "role" and as a rule "content".
  Json tools;     // A list of JSON schemas, or null.
  Json kwargs;    // More variables for the template, as in TRL's "chat_template_kwargs", or null.
};

struct ChatEncoding {
  Tokenizer::Ids ids;
  std::vector<bool> counted;  // For each id: is it the assistant's? An end-of-turn token is.
};

// A handle to read-only data, so threads may share one. Failures throw Error.
class ChatTemplate {
 public:
  // The template in the tokenizer's files, if they have one. docs/chat-templates.md says what
  // Jinja it may use. Tokenizer::WithChatTemplate gives a tokenizer another.
  static std::optional<ChatTemplate> Of(const Tokenizer& tokenizer);

  // The Jinja text of the tokenizer's default template, if it has one.
  static std::optional<std::string> SourceOf(const Tokenizer& tokenizer);

  // That of the template for conversations with tools, if that is another.
  static std::optional<std::string> ToolSourceOf(const Tokenizer& tokenizer);

  // `add_generation_prompt` ends the text with the start of the assistant's next turn.
  std::string Render(const Conversation& conversation, bool add_generation_prompt) const;

  // The ids of that text. The template writes all special tokens itself.
  Tokenizer::Ids Ids(const Conversation& conversation, bool add_generation_prompt) const;

  // The ids of a finished conversation, and which of them a model should learn to write.
  ChatEncoding Encode(const Conversation& conversation) const;

  // Where generation stops: the token that ends the assistant's turn, and the tokenizer's end
  // token.
  Tokenizer::Ids EndOfTurnIds() const;

  // For the user: where the template gives something other than its author would expect.
  std::vector<std::string> notes() const;

 private:
  struct Parts;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep
