// A tiny model is tuned on conversations, and then answers through `chat` and `predict`.
#include "tests/support/chat.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Fresh weights with no template, whose config.json lacks the token that ends a turn. It is trained
// once for all cases. The answer to "?" depends on the round before.
std::string Tuned() {
  static const auto* const files = [] {
    const std::string rows = ChatRow({"x", "one", "?", "X"}) + ChatRow({"y", "two", "?", "Y"}) +
                             ChatRow({"e", "\x1b[m"}) + R"({"system": "S", "messages": )" +
                             Turns({"x", "uno"}).ToString() + "}";
    Lockstep("train --config_name=",
             ChatConfig(R"(, "eos_token_id": 256, "max_position_embeddings": 32)"),
             " --tokenizer_name=", ChatTokenizer(""),
             " --chat_template_path=", Scratch("t.jinja", kChatTemplate),
             " --train_file=", Scratch("taught.jsonl", rows),
             " --output_dir=", ScratchPath("first"),
             " --max_steps=150 --learning_rate=1e-2 --logging_steps=1000 --threads=1");
    auto* read = new Tokenizer::Files;
    for (const std::string& name : ListFolder(ScratchPath("first"))) {
      if (const std::string path = ScratchPath("first/" + name); IsFile(path))
        (*read)[name] = ReadFile(path);
    }
    return read;
  }();
  for (const auto& [name, contents] : *files) Scratch("tuned/" + name, contents);
  return " --model_name_or_path=" + ScratchPath("tuned") + " ";
}

// What a command writes to a terminal, whose line ends are \r\n.
std::string OnTerminal(const std::string& input, const std::string& command) {
  const int reader = posix_openpt(O_RDWR | O_NOCTTY);
  Require(reader >= 0 && grantpt(reader) == 0 && unlockpt(reader) == 0, "there is no terminal");
  Shell("sh -c 'trainer/lockstep ", command, " <", Scratch("typed", input), " >", ptsname(reader),
        "'");
  std::string shown;
  std::array<char, 256> piece{};
  for (ssize_t size = 0; (size = read(reader, piece.data(), piece.size())) > 0;)
    shown.append(piece.data(), size);
  close(reader);
  return shown;
}

TEST(Chat, GivesTheTaughtAnswersAndStops) {
  const std::string model = Tuned();
  EXPECT_EQ(NotesOf([&] { EXPECT_EQ(Typing("x\n?\n", "chat", model), "one\nX\n"); }), "");
  EXPECT_EQ(Typing("\xef\xbb\xbfy\r\n\r\n?", "chat --mode=eager", model), "two\nY\n");
  EXPECT_EQ(Typing("x\n", "chat --system_prompt=S", model), "uno\n");
  EXPECT_NE(Typing("x\n", "chat --temperature=50 --max_new_tokens=9", model), "one\n");
  Lockstep("compile --for=inference", model, "--output_dir=", ScratchPath("program"));
  EXPECT_EQ(Typing("y\n?\n", "chat --program=", ScratchPath("program")), "two\nY\n");
}

TEST(Chat, ATunedModelRecordsTheTokenThatEndsATurn) {
  const std::string model = Tuned();
  const std::string path = ScratchPath("tuned/generation_config.json");
  EXPECT_EQ(Json::ParseFile(path)["eos_token_id"], Json::Parse("[256, 257]"));
  const std::string notes = NotesOf(
      [&] { EXPECT_EQ(Lockstep("generate --prompt=u:x<end>a:", model), "u:x<end>a:one\n"); });
  EXPECT_THAT(notes, HasSubstr("use `lockstep chat`"));
  RemoveAll(path);
  EXPECT_EQ(Typing("x\n", "chat", model), "one\n");
  EXPECT_EQ(Json::Parse(Typing(ChatRow({"x"}), "predict", model))["text"], Json("one"));
}

TEST(Chat, AnAdapterKeepsItsTemplateAndStops) {
  Tuned();
  const std::string base = ScratchPath("tuned");
  for (const char* name : {"/chat_template.jinja", "/generation_config.json"})
    RemoveAll(base + name);
  Lockstep("train --use_peft --max_steps=1 --model_name_or_path=", base,
           " --chat_template_path=", Scratch("t.jinja", kChatTemplate),
           " --train_file=", Scratch("rows.jsonl", ChatRow({"x", "one"})),
           " --output_dir=", ScratchPath("adapter"));
  const std::string adapter = " --model_name_or_path=" + ScratchPath("adapter");
  EXPECT_EQ(Typing("x\n", "chat", adapter), "one\n");
  Lockstep("export", adapter, " --output_dir=", ScratchPath("merged"));
  EXPECT_EQ(Lockstep("generate --prompt=u:x<end>a: --model_name_or_path=", ScratchPath("merged")),
            "u:x<end>a:one\n");
  EXPECT_EQ(Typing("x\n", "chat --model_name_or_path=", ScratchPath("merged")), "one\n");
}

TEST(Chat, SaysWhenAnAnswerOrTheHistoryIsCut) {
  const std::string model = Tuned();
  EXPECT_THAT(NotesOf([&] { EXPECT_EQ(Typing("x\n", "chat --max_new_tokens=2", model), "on\n"); }),
              HasSubstr("cut off by --max_new_tokens=2"));
  EXPECT_THAT(NotesOf([&] {
                EXPECT_THAT(Typing("x\n?\n" + std::string(14, 'y'), "chat", model),
                            testing::StartsWith("one\nX\n"));
              }),
              HasSubstr("32 positions, so it forgets its earliest 2 rounds"));
  EXPECT_FAILS(Typing("x\n" + std::string(27, 'y'), "chat", model),
               "standard input:2: in the chat template, this turn alone has 32 tokens");
}

TEST(Chat, RefusesWhatCannotChat) {
  const auto refusal = [](const std::string& flags) {
    return FailureOf([&] { Typing("x\n", "chat ", flags); });
  };
  EXPECT_THAT(refusal(Tuned() + "--tokenizer_name=bytes"), HasSubstr("give --chat_template_path"));
  EXPECT_THAT(refusal(Tuned() + "--nproc=2"), HasSubstr("--nproc has no effect"));
  EXPECT_THAT(refusal("--model_name_or_path=" + Reference("models/t5")), HasSubstr("`generate`"));
}

TEST(Chat, ATerminalShowsControlCharactersAndCountedTokens) {
  EXPECT_EQ(Typing("e\n", "chat", Tuned()), "\x1b[m\n");
  EXPECT_EQ(OnTerminal("e\n", "chat" + Tuned()), "\\u001b[m\r\n");
  EXPECT_EQ(OnTerminal("", "tokenize" + ChatModel() +
                               "--train_file=" + Scratch("a.jsonl", ChatRow({"\x1b", "é\n"}))),
            "u:\\u001b<end>a:\x1b[4;32mé\\n\x1b[0m\x1b[4;32m<end>\x1b[0m\r\n\r\n");
}

TEST(Chat, PredictLeavesOutTheAnswerThatARowHas) {
  const std::string rows = ChatRow({"x", "no"}) + ChatRow({"y", "two", "?"}) + ChatRow({}) +
                           Json(Json::Object{{"prompt", Turns({"y"})}}).ToString() + "\n" +
                           R"({"system": "S", "instruction": "x", "output": "no"})" + "\n" +
                           R"({"prompt": "u:y<end>a:t", "completion": "no"})";
  const std::string command = "predict" + Tuned() + "--test_file=" + Scratch("test.jsonl", rows);
  std::vector<std::string> answers;
  for (const Json& line : JsonLines(Scratch("answers.jsonl", Lockstep(command))))
    answers.push_back(line.String("text", "(none)"));
  EXPECT_THAT(answers, ElementsAre("one", "Y", "(none)", "two", "uno", "wo"));
  EXPECT_THAT(NotesOf([&] { Lockstep(command); }), Not(HasSubstr("cut off")));
  EXPECT_THAT(NotesOf([&] { Lockstep(command, " --max_new_tokens=2"); }), HasSubstr("cut off"));
}

TEST(Chat, RowsGiveTheSameBytesInBothModesAndAfterAResume) {
  const auto train = [](const std::string& name, const std::string& flags) {
    Lockstep("train --config_name=", ChatConfig(R"(, "attention_dropout": 0.1)"),
             " --tokenizer_name=", ChatTokenizer(), " --train_file=", RaggedChats(),
             " --max_seq_length=40 --max_steps=4 --save_steps=2 --output_dir=", ScratchPath(name),
             flags);
    return ReadFile(ScratchPath(name + "/model.safetensors")) +
           ReadFile(ScratchPath(name + "/generation_config.json"));
  };
  const std::string whole = train("whole", "");
  const std::string resume = " --resume_from_checkpoint=" + ScratchPath("whole/checkpoint-2");
  EXPECT_TRUE(whole == train("resumed", resume + " --mode=eager"));
  EXPECT_FAILS(train("other", resume + " --assistant_only_loss=false"),
               "the tokenized training data");
}

}  // namespace
}  // namespace lockstep
