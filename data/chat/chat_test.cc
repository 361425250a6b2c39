// Templates of our own against what Transformers gave for them, and templates that mean harm.
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/testing.h"
#include "data/chat/chat_template.h"
#include "io/file.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const Json& References() {
  static const Json json = Json::ParseFile("tests/reference/data/chat.json");
  return json;
}

Tokenizer::Files FilesOf(const std::string& name, const Json::Object& more_config = {}) {
  Json config = References()["config"];
  for (const auto& [key, value] : more_config) config.Set(key, value);
  return {
      {"tokenizer.json", ReadFile("tests/reference/data/tokenizers/" + name + "/tokenizer.json")},
      {"tokenizer_config.json", config.ToString()}};
}

const Tokenizer& Gpt2() {
  static const Tokenizer tokenizer = Tokenizer::FromFiles(FilesOf("gpt2"));
  return tokenizer;
}

ChatTemplate Template(const std::string& source, const Tokenizer& tokenizer = Gpt2()) {
  return ChatTemplate::Of(tokenizer.WithChatTemplate(source)).value();
}

std::string Unmarked(const Json& source) {
  return absl::StrReplaceAll(source.AsString(),
                             {{"{% generation %}", ""}, {"{% endgeneration %}", ""}});
}

// The turns are by the user and the assistant in turn.
Conversation Rounds(const std::vector<std::string>& texts) {
  Json messages = Json::Array();
  for (size_t i = 0; i < texts.size(); ++i)
    messages.Append(
        Json::Object{{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", texts[i]}});
  return {messages};
}

std::string Rendered(const std::string& source) {
  return Template(source).Render(Rounds({"Hi"}), false);
}

// The counted tokens, joined.
std::string Counted(const std::string& source, const Conversation& conversation) {
  const ChatEncoding encoding = Template(source).Encode(conversation);
  std::string text;
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    if (encoding.counted[i]) text += Gpt2().Token(encoding.ids[i]);
  }
  return text;
}

std::string Times(std::string_view part, int count) {
  return absl::StrJoin(std::vector(count, part), "");
}

TEST(Jinja, RendersOrRefusesAsTransformersDoes) {
  const Conversation conversation{References()["messages"], {}, References()["variables"]};
  for (const Json& snippet : References()["snippets"].AsArray()) {
    const std::string& source = snippet["template"].AsString();
    const auto text = CatchErrors([&] { return Template(source).Render(conversation, false); });
    EXPECT_EQ(text.value_or("(refused)"), snippet.String("text", "(refused)")) << source << "\n"
                                                                               << text.status();
  }
}

TEST(Jinja, NamesWhatItLacksAndItsLine) {
  EXPECT_FAILS(Rendered("\n{% include 'a' %}"), "line 2: the tag 'include' is not supported");
  EXPECT_FAILS(Rendered("{#\n#}\n{{ 1 | wordwrap }}"), "line 3: the filter 'wordwrap' is not");
  EXPECT_FAILS(Rendered("{{ '\n' }}{{ 1 is filter }}"), "line 2: the test 'filter' is not");
  EXPECT_FAILS(Rendered("{{ 'a'.zfill(2) }}"), "line 1: the method 'zfill' is not supported");
  EXPECT_FAILS(Rendered("{{ lipsum() }}"), "the function 'lipsum' is not supported");
  EXPECT_FAILS(Rendered("{{ 2 ** 64 }}"), "beyond 64 bits is not supported");
  EXPECT_FAILS(Rendered("\r\n{{ user.name }}"), "line 2: 'user' is undefined");
  EXPECT_FAILS(Rendered("{{ raise_exception('No \x1b[2J') }}"), "line 1: No \\u001b[2J");
}

TEST(Jinja, BoundsDepth) {
  for (const char* link : {"(", "[", "not ", "-", "1 + ", "a.", "a | ", "1 if 1 else "})
    EXPECT_FAILS(Rendered("{{ " + Times(link, 5000) + "a }}"), "nests deeper than") << link;
  EXPECT_FAILS(Rendered(Times("{% if 1 %}", 5000)), "nests deeper than");
  EXPECT_FAILS(Rendered("{% set " + Times("(", 5000) + " %}"), "nests deeper than");
  EXPECT_FAILS(Rendered("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "nests deeper than");
  EXPECT_FAILS(Rendered("{% set n = namespace(a=[]) %}{% for i in range(999) %}"
                        "{% set n.a = [n.a] %}{% endfor %}"),
               "a value nests deeper than");
  // Namespaces may form cycles and long chains, which nothing follows.
  const std::string chain =
      "{% set n = namespace() %}{% set n.a = n %}{% for i in range(10000) %}"
      "{% set n.a = namespace(a=[n.a]) %}{% endfor %}";
  EXPECT_EQ(Rendered(chain + "{{ n == n.a }}"), "False");
  EXPECT_FAILS(Rendered(chain + "{{ n }}"), "but this is a namespace");
}

TEST(Jinja, BoundsSizeAndSteps) {
  // The probes that opening a template renders do not reach these.
  const auto run = [](const std::string& source) {
    return Rendered("{% if messages | length == 1 %}{% set big = 'abcd' * 1000 * 1000 %}" + source +
                    "{% endif %}");
  };
  EXPECT_FAILS(Rendered(Times(" ", 2 << 20)), "longer than 1 MiB");
  EXPECT_FAILS(run("{{ big * 9223372036854775807 }}"), "longer than 32 MiB");
  EXPECT_FAILS(run("{% for i in range(9) %}{{ big }}{% endfor %}"), "longer than 32 MiB");
  EXPECT_FAILS(run("{{ big.replace('a', big) }}"), "longer than 32 MiB");
  EXPECT_FAILS(run("{% for i in range(99) %}{{ 'z' in big }}{% endfor %}"), "steps");
  EXPECT_FAILS(run("{{ range(999) | list * 999999 }}"), "steps");
  EXPECT_FAILS(run("{{ 1 ** 9223372036854775807 }}"), "steps");
  // Two small values that share their parts, with 2^60 leaves each.
  EXPECT_FAILS(run("{% set n = namespace(a=big, b=big ~ '') %}{% for i in range(60) %}"
                   "{% set n.a, n.b = [n.a, n.a], [n.b, n.b] %}{% endfor %}{{ n.a == n.b }}"),
               "steps");
}

TEST(ChatTemplates, TellAFixedDateAndSaySo) {
  const ChatTemplate dated = Template("{{ strftime_now('%a %d %b %Y, %F %H:%M') }}");
  EXPECT_EQ(dated.Render(Rounds({"Hi"}), false), "Thu 01 Jan 2026, 2026-01-01 00:00");
  EXPECT_THAT(dated.notes(), testing::Contains(HasSubstr("always told 2026-01-01")));
}

TEST(ChatTemplates, CountWhatTransformersCountsWithMarksOrWithout) {
  const Tokenizer pieces = Tokenizer::FromFiles(FilesOf("llama2_legacy"));
  for (const Json& expected : References()["encodings"].AsArray()) {
    const Json& marked = References()["templates"][expected["template"].AsString()];
    const Json& messages =
        References()["conversations"].AsArray()[expected["conversation"].AsInt()];
    for (const std::string& source : {marked.AsString(), Unmarked(marked)}) {
      SCOPED_TRACE(source + "\n" + messages.ToString());
      const ChatTemplate chat = Template(source, expected["tokenizer"] == "gpt2" ? Gpt2() : pieces);
      const ChatEncoding encoding = chat.Encode({messages});
      EXPECT_EQ(absl::StrJoin(encoding.ids, " "), expected["ids"].AsString());
      EXPECT_EQ(encoding.ids, chat.Ids({messages}, false));
      EXPECT_EQ(absl::StrJoin(encoding.counted, ""), expected["counted"].AsString());
    }
  }
}

TEST(ChatTemplates, FindTheTokenThatEndsATurn) {
  const int32_t eos = Gpt2().SpecialId("eos_token").value();
  const ChatTemplate closed = Template(Unmarked(References()["templates"]["headers"]));
  EXPECT_THAT(closed.EndOfTurnIds(), ElementsAre(Gpt2().Encode("<|close|>")[0], eos));
  EXPECT_THAT(closed.notes(), IsEmpty());

  // Here the next turn's header ends an answer, or else the end of the text.
  const std::string open =
      "{% for m in messages %}{{ '<|open|>' if m.role == 'user' else '<|bos|>' }}{{ m.content }}"
      "{% endfor %}{{ '<|bos|>' if add_generation_prompt else eos_token }}";
  EXPECT_EQ(Counted(open, Rounds({"a", "b", "c", "d"})), "b<|open|>d<|eos|>");

  const ChatTemplate endless = Template("{% for m in messages %}{{ m.content }};{% endfor %}");
  EXPECT_THAT(endless.EndOfTurnIds(), ElementsAre(eos));
  EXPECT_THAT(endless.notes(), ElementsAre(HasSubstr("may not learn to stop")));
}

TEST(ChatTemplates, RefuseWhereTheAnswersCannotBeTold) {
  Conversation rounds = Rounds({"a", "b", "c", "d"});
  EXPECT_FAILS(Counted("{{ messages | map(attribute='content') | reverse | join }}", rounds),
               "cannot tell which text is message 2");
  EXPECT_FAILS(
      Counted("{% macro f() %}\n{% generation %}b{% endgeneration %}{% endmacro %}{{ f() }}",
              rounds),
      "line 2: 'generation' is not supported within a macro");
  rounds.messages = Json::Parse(R"([{"role": "assistant", "content": "call"},
      {"role": "tool", "content": "result"}, {"role": "user", "content": "more"}])");
  EXPECT_FAILS(Counted("{% for m in messages if m.role != 'tool' %}{{ m.content }}"
                       "{{ messages[1].content if loop.first }}{% endfor %}",
                       rounds),
               "writes message 2 within the assistant's turn");
}

TEST(ChatTemplates, RefuseWhatTheyWouldIgnore) {
  const ChatTemplate chat = Template("{{ messages[0].content }}");
  const Json messages = Rounds({"<|eos|>"}).messages;
  EXPECT_FAILS(chat.Ids({Json::Array()}, false), "at least one message");
  EXPECT_FAILS(chat.Ids({messages, Json::Parse("[{}]")}, false), "has no place for \"tools\"");
  EXPECT_FAILS(chat.Ids({messages, {}, Json::Parse(R"({"tools": []})")}, false),
               "cannot set \"tools\"");
  const auto sanitizing =
      Tokenizer::FromFiles(FilesOf("gpt2", {{"sanitize_control_tokens", true}}));
  EXPECT_FAILS(Template("a", sanitizing).Ids({messages}, false),
               "holds the special token '<|eos|>'");
}

TEST(ChatTemplates, ComeFromTheFileThatTransformersPrefers) {
  EXPECT_FALSE(ChatTemplate::Of(Gpt2()).has_value());
  const Json named = Json::Parse(R"([{"name": "tool_use", "template": "{{ tools }}"},
      {"name": "default", "template": "{{ eos_token }}"}])");
  const Tokenizer listed = Tokenizer::FromFiles(FilesOf("gpt2", {{"chat_template", named}}));
  const Json messages = Rounds({"Hi"}).messages;
  EXPECT_EQ(ChatTemplate::Of(listed)->Render({messages}, false), "<|eos|>");
  EXPECT_EQ(ChatTemplate::Of(listed)->Render({messages, Json::Parse("[{}]")}, false), "[{}]");
  const Tokenizer saved = Tokenizer::FromFiles(listed.WithChatTemplate("other").files());
  EXPECT_EQ(ChatTemplate::SourceOf(saved), "other");
  EXPECT_EQ(ChatTemplate::SourceOf(listed), "{{ eos_token }}");
}

TEST(ChatTemplates, ComeFromAProcessorsFileInAFormThatIsSaved) {
  Tokenizer::Files files = FilesOf("gpt2", {{"processor_class", "SomeProcessor"}});
  files["chat_template.json"] = R"({"chat_template": "text"})";
  for (const auto& [name, contents] : files) WriteFile(ScratchPath(name), contents);
  const auto find = [&](const std::string& name) {
    return files.contains(name) ? std::optional(ScratchPath(name)) : std::nullopt;
  };
  EXPECT_EQ(Tokenizer::Load(find)->files().at("chat_template.jinja"), "text");
  EXPECT_EQ(ChatTemplate::SourceOf(*Tokenizer::Load(find, {Reading::kFirst})), std::nullopt);
}

}  // namespace
}  // namespace lockstep
