// What training sees of chat, completion, Alpaca and text rows, as `tokenize` shows it.
#include "absl/strings/str_replace.h"
#include "io/sha256.h"
#include "tests/support/chat.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Rows : public testing::Test {
 protected:
  Json::Array Tokenized(const std::string& name, const std::string& rows,
                        const std::string& flags) {
    std::string lines;
    notes_ = NotesOf([&] {
      lines = Lockstep("tokenize", model_, "--train_file=", Scratch(name, rows), " ", flags);
    });
    return JsonLines(Scratch("tokenized.jsonl", lines));
  }

  std::vector<std::string> SeenIn(const std::string& name, const std::string& rows,
                                  const std::string& flags = "") {
    std::vector<std::string> texts;
    for (const Json& line : Tokenized(name, rows, flags))
      texts.push_back(Bracketed(line["input_ids"], line["labels"]));
    return texts;
  }

  std::vector<std::string> Seen(const std::string& rows, const std::string& flags = "") {
    return SeenIn("rows.jsonl", rows, flags);
  }

  std::string Refusal(const std::string& rows, const std::string& flags = "") {
    return FailureOf([&] { Seen(rows, flags); });
  }

  std::string model_ = ChatModel();
  std::string notes_;
};

TEST_F(Rows, WhatTheModelWillNotSeeIsNamed) {
  Seen(R"({"instruction": "i", "context": "c", "output": "o", "empty": ""})");
  EXPECT_THAT(notes_, HasSubstr("the column 'context' is not used"));
  EXPECT_THAT(notes_, Not(HasSubstr("'empty'")));
  Seen(R"({"messages": [{"role": "user", "content": "q"},)"
       R"( {"role": "assistant", "content": "a", "reasoning_content": "r"}]})");
  EXPECT_THAT(notes_, HasSubstr("leaves out the messages' 'reasoning_content'"));
  EXPECT_FAILS(SeenIn("rows.csv", "prompt,completion\n\"[{'role': 'user', 'content': 'q'}]\",a\n"),
               "prompt: it has Python's quotes");
}

TEST_F(Rows, AChatCountsTheAssistantsTurnsWithTheirEnds) {
  const std::string row = ChatRow({"hi", "yo", "2?", "4"});
  EXPECT_THAT(Seen(row), ElementsAre("u:hi<end>a:[yo<end>]u:2?<end>a:[4<end>]"));
  EXPECT_EQ(notes_, "");
  EXPECT_THAT(Seen(row, "--assistant_only_loss=false"),
              ElementsAre("[u:hi<end>a:yo<end>u:2?<end>a:4<end>]"));
  Seen(row, "--completion_only_loss=false");
  EXPECT_THAT(notes_, HasSubstr("give --assistant_only_loss=false"));
}

TEST_F(Rows, EveryWayToWriteAChatGivesTheSameExample) {
  const std::string messages =
      R"([{"role": "system", "content": "S"}, {"role": "user", "content": "hi"}, {"role": "assistant", "content": "4"}])";
  const std::string row = R"({"messages": )" + messages + "}";
  const std::pair<const char*, std::string> files[] = {
      {"a.jsonl", row},
      {"a.json", row},
      {"a.json", "[" + row + "]"},
      {"a.json", R"({"conversations": [)" + row + "]}"},
      {"a.jsonl", R"({"text": null, "tools": [], "messages": )" + Json(messages).ToString() + "}"},
      {"a.tsv", "id\tmessages\n7\t" + messages},
      {"a.csv", "messages\n\"" + absl::StrReplaceAll(messages, {{"\"", "\"\""}}) + "\""},
      {"a.json",
       R"([{"system": "S", "conversations": [{"from": "human", "value": "hi"}, {"from": "gpt", "value": 4}]}])"},
      {"a.jsonl",
       R"({"system": "S", "messages": [{"role": "User", "content": [{"type": "text", "text": "h"}, {"type": "text", "text": "i"}]}, {"role": "assistant", "content": "4", "tool_calls": null, "weight": 1}]})"}};
  for (const auto& [name, rows] : files)
    EXPECT_THAT(SeenIn(name, rows), ElementsAre("s:S<end>u:hi<end>a:[4<end>]")) << rows;
}

TEST_F(Rows, TheTemplateGetsARowsToolsAndVariables) {
  const Json row = Json::Object{{"messages", Turns({"hi", "yo"})},
                                {"tools", R"([{"name": "add"}])"},
                                {"chat_template_kwargs", Json::Object{{"mood", "glad"}}}};
  EXPECT_THAT(Seen(row.ToString()), ElementsAre("T:add<end>M:glad<end>u:hi<end>a:[yo<end>]"));
}

TEST_F(Rows, ACompletionCountsWithTheEndToken) {
  // The end token in a prompt is no label, and one that a completion has is not repeated.
  EXPECT_THAT(SeenIn("a.csv", "prompt,completion\n1+1=,2\na<eos>b,c<eos>\n"),
              ElementsAre("1+1=[2<eos>]", "a<eos>b[c<eos>]"));
  EXPECT_THAT(notes_, HasSubstr("do not go through the model's chat template"));
  EXPECT_THAT(SeenIn("a.csv", "1+1=,2\n", "--column_names=prompt,completion"),
              ElementsAre("1+1=[2<eos>]"));
  EXPECT_THAT(Seen(R"({"prompt": "1+1=", "completion": 2})", "--completion_only_loss=false"),
              ElementsAre("[1+1=2<eos>]"));
}

TEST_F(Rows, ACompletionOfMessagesCountsOnlyItsOwnAnswers) {
  const Json::Array turns = Turns({"a", "b", "c", "d", "e", "f"}).AsArray();
  const std::string row =
      Json(Json::Object{{"prompt", Json::Array(&turns[0], &turns[3])},
                        {"completion", Json::Array(turns.begin() + 3, turns.end())}})
          .ToString();
  EXPECT_THAT(Seen(row), ElementsAre("u:a<end>a:b<end>u:c<end>a:[d<end>]u:e<end>a:[f<end>]"));
  EXPECT_THAT(Seen(row, "--assistant_only_loss=false"),
              ElementsAre("u:a<end>a:b<end>u:c<end>a:[d<end>u:e<end>a:f<end>]"));
}

TEST_F(Rows, ATokenThatSpansThePromptsEndCountsAndIsReported) {
  model_ = absl::StrCat(
      " --config_name=", Scratch("c.json", R"({"model_type": "gpt2", "vocab_size": 50257})"),
      " --tokenizer_name=", Reference("tokenizers/gpt2"), " ");
  const Json::Array lines = Tokenized("a.csv", "prompt,completion\nin ,the\nin, the\n", "");
  EXPECT_EQ(lines.at(0), lines.at(1));
  EXPECT_THAT(notes_, HasSubstr("move that to the completion: line 2\n"));
}

TEST_F(Rows, AlpacaUsesTheTemplateOrElseTheUsualPrompt) {
  const std::string rows = "instruction,input,output\nAdd,1 1,2\nWave,,o/\n";
  EXPECT_THAT(SeenIn("a.csv", rows),
              ElementsAre("u:Add\n\n1 1<end>a:[2<end>]", "u:Wave<end>a:[o/<end>]"));
  EXPECT_THAT(notes_, HasSubstr("go through the chat template"));
  EXPECT_THAT(
      Seen(
          R"({"system": "S", "history": [["a", "b"]], "instruction": "c", "input": null, "output": "d"})"),
      ElementsAre("s:S<end>u:a<end>a:b<end>u:c<end>a:[d<end>]"));
  model_ = ChatModel("");
  EXPECT_THAT(
      SeenIn("a.csv", rows),
      ElementsAre(testing::EndsWith(
                      "context. Write a response that appropriately completes the request.\n\n"
                      "### Instruction:\nAdd\n\n### Input:\n1 1\n\n### Response:\n[2<eos>]"),
                  testing::EndsWith("### Instruction:\nWave\n\n### Response:\n[o/<eos>]")));
  EXPECT_THAT(notes_, HasSubstr("the usual Alpaca prompt"));
}

TEST_F(Rows, TextEndsInTheEndTokenOnce) {
  EXPECT_THAT(SeenIn("a.csv", "text,id\nab,1\ncd<eos>,2\n,3\n"),
              ElementsAre("[ab<eos>]", "[cd<eos>]"));
  EXPECT_THAT(SeenIn("a.txt", "ab\n"), ElementsAre("[ab\n]"));
  EXPECT_THAT(Seen(R"({"input_ids": [97, 98]})"), ElementsAre("[ab]"));
}

TEST_F(Rows, WithoutAnEndTokenInTheTokenizerTheConfigurationNamesIt) {
  const auto with = [&](const std::string& id) {
    model_ =
        " --tokenizer_name=bytes --config_name=" + ChatConfig(", \"eos_token_id\": " + id) + " ";
    return Seen(R"({"prompt": "a", "completion": "b"})").at(0);
  };
  EXPECT_EQ(with("10"), "a[b\n]");
  EXPECT_EQ(with("[0, 10]"), std::string("a[b\0]", 5));
  EXPECT_EQ(notes_, "");
  EXPECT_EQ(with("50256"), "a[b]");
  EXPECT_THAT(notes_, HasSubstr("cannot learn to stop"));
}

TEST_F(Rows, AnAnswerBesideATextWinsWithANote) {
  const std::string row = R"({"instruction": "a", "input": "", "output": "b", "text": "ab"})";
  EXPECT_THAT(Seen(row), ElementsAre("u:a<end>a:[b<end>]"));
  EXPECT_THAT(notes_, HasSubstr("read as Alpaca, and their column 'text' is not used"));
  EXPECT_THAT(Seen(row, "--text_column=text"), ElementsAre("[ab<eos>]"));
  EXPECT_THAT(Seen(row, "--text_column=output"), ElementsAre("[b<eos>]"));
  EXPECT_THAT(Seen(R"({"text": "ab", "prompt": "p", "messages": 3})"), ElementsAre("[ab<eos>]"));
  EXPECT_THAT(Seen(R"({"instruction": "a", "output": "b", "prompt": "p"})"),
              ElementsAre("u:a<end>a:[b<end>]"));
  EXPECT_THAT(SeenIn("a.json", R"({"messages": [{"from": "Kim", "text": "ab"}]})"),
              ElementsAre("[ab<eos>]"));
}

TEST_F(Rows, KindsMayBeMixedAndAreReported) {
  EXPECT_THAT(Seen(ChatRow({"a", "b"}) + R"({"messages": null, "text": "cd"})"),
              ElementsAre("u:a<end>a:[b<end>]", "[cd<eos>]"));
  EXPECT_THAT(notes_, HasSubstr("read as text, though the first row is chat: line 2"));
}

TEST_F(Rows, CutAndMissingAnswersAreReported) {
  const std::string rows = ChatRow({"a", "bc"}) + ChatRow({"a", "bcd"}) + ChatRow({"abcd", "e"}) +
                           ChatRow({"a", "b", "c"}) + ChatRow({"a"}) + ChatRow({});
  EXPECT_THAT(Seen(rows, "--max_seq_length=9"),
              ElementsAre("u:a<end>a:[bc<end>]", "u:a<end>a:[bcd]", "u:a<end>a:[b<end>]u"));
  EXPECT_THAT(notes_, HasSubstr("the answer is cut off by --max_seq_length=9: line 2 (1 in all)"));
  EXPECT_THAT(notes_,
              HasSubstr("the whole answer is cut off by --max_seq_length=9: line 3 (1 in all)"));
  EXPECT_THAT(notes_, HasSubstr("no answer, such as a turn of the assistant's: lines 5, 6\n"));
  EXPECT_THAT(notes_, HasSubstr("2 of 3 rows were too long"));
  EXPECT_THAT(Refusal(rows, "--max_seq_length=2"), HasSubstr("the whole answer is cut off"));
}

TEST_F(Rows, EmptyPromptsAndAnswersAreUsedAndReported) {
  EXPECT_THAT(SeenIn("a.csv", "prompt,completion\na,\n,b\n"), ElementsAre("a[<eos>]", "[b<eos>]"));
  EXPECT_THAT(notes_, HasSubstr("the answer is empty: line 2\n"));
  EXPECT_THAT(notes_, HasSubstr("the prompt is empty: line 3\n"));
  EXPECT_THAT(Seen(ChatRow({"a", ""})), ElementsAre("u:a<end>a:[<end>]"));
  EXPECT_THAT(notes_, HasSubstr("the answer is empty: line 1\n"));
}

TEST_F(Rows, AFaultyRowIsRefusedByItsLineAndCause) {
  const std::pair<const char*, const char*> faults[] = {
      {R"({"messages": [{"role": "asistant", "content": "a"}]})", "the role 'asistant' is unknown"},
      {R"({"messages": [{"content": "a"}]})", "message 1: it has no \"role\""},
      {R"({"messages": [{"role": "user", "content": null}]})", "it has no \"content\""},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "type 'image'"},
      {R"({"messages": [{"role": "assistant", "content": "a", "weight": 0}]})", "\"weight\""},
      {R"({"messages": [{"role": "assistant", "content": "a", "train": false}]})", "\"train\""},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{}]}]})",
       "no place for \"tool_calls\""},
      {R"({"prompt": "p", "completion": "c", "label": false})", "'label' is false"},
      {R"({"messages": "[{'role': 'user'}]"})", "json.dumps"},
      {R"({"messages": null})", "'messages' is null"},
      {R"({"prompt": "a", "completion": null})", "'completion' is null"},
      {R"({"prompt": "a", "completion": []})", "both be strings"},
      {R"({"instruction": "a", "response": "b"})", "has no 'output'"},
      {"[", "end its name in .json"},
      {R"({"question": "a"})", "a prompt and a completion"}};
  for (const auto& [row, cause] : faults) {
    EXPECT_THAT(Refusal(ChatRow({"a", "b"}) + row),
                testing::AllOf(HasSubstr("rows.jsonl:2"), HasSubstr(cause)));
  }
  model_ = ChatModel("");
  EXPECT_THAT(Refusal(ChatRow({"a", "b"})), HasSubstr("give --chat_template_path"));
}

TEST_F(Rows, AnotherTemplateComesFromAFileOrAFolder) {
  const std::string row = ChatRow({"a", "b"});
  const std::string other = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}";
  EXPECT_THAT(Seen(row, "--chat_template_path=" + Scratch("t/chat_template.jinja", other)),
              ElementsAre("a<eos>[b<eos>]"));
  EXPECT_THAT(Seen(row, "--chat_template_path=" + ScratchPath("t")), ElementsAre("a<eos>[b<eos>]"));
  EXPECT_THAT(Refusal(row, "--chat_template_path=t.jinja"), HasSubstr("no such file"));
  EXPECT_THAT(Refusal(row, "--chat_template_path=" + ChatTokenizer("")),
              HasSubstr("has no chat template"));
  model_ = ChatModel("");
  const std::string flag = "--chat_template_path=" + ChatTokenizer();
  EXPECT_THAT(Seen(row, flag), ElementsAre("u:a<end>a:[b<end>]"));
  EXPECT_THAT(Refusal(row, flag + " --tokenizer_name=bytes"), HasSubstr("special token <end>"));
}

TEST_F(Rows, ATemplateThatIsRefusedDoesNotStopTextRows) {
  model_ = ChatModel("{% include 'other' %}");
  EXPECT_THAT(Seen(R"({"text": "ab"})"), ElementsAre("[ab<eos>]"));
  EXPECT_THAT(Refusal(ChatRow({"a", "b"})), HasSubstr("include"));
}

TEST_F(Rows, ValidationRowsFollowTheTrainingRows) {
  const Json::Array lines =
      Tokenized("a.csv", "text\nab\ncd\n",
                "--max_train_samples=1 --validation_file=" + Scratch("b.csv", "text\nef\n"));
  ASSERT_EQ(lines.size(), 2);
  EXPECT_THAT(lines[0].ToString(), Not(HasSubstr("split")));
  EXPECT_EQ(lines[1]["split"], Json("validation"));
  EXPECT_THAT(Refusal("", "--shuffle"), HasSubstr("keeps the files' order"));
}

// The run on token ids stands in for one of the first release, which added no end token.
TEST(TextRows, AReleasedCheckpointKeepsItsExamples) {
  const std::string train = "train" + ChatModel() + "--max_steps=2 --save_steps=1 --output_dir=";
  Lockstep(train, ScratchPath("whole"),
           " --train_file=", Scratch("ids.jsonl", R"({"input_ids": [97, 98]})"));
  const auto resume = [&] {
    Lockstep(train, ScratchPath("resumed"),
             " --resume_from_checkpoint=", ScratchPath("whole/checkpoint-1"), " --train_file=",
             Scratch("rows.jsonl", R"({"text": "ab", "instruction": "c", "output": "d"})"));
  };
  EXPECT_FAILS(resume(), "the tokenized training data");
  const std::string path = ScratchPath("whole/checkpoint-1/checkpoint.json");
  Json manifest = Json::ParseFile(path);
  Json state = manifest["state"];
  state.Erase(kReadingKey);
  manifest.Set("state", state);
  manifest.Erase("sha256");
  manifest.Set("sha256", Sha256::Of(manifest.ToString()));
  WriteFile(path, manifest.ToString());
  resume();
  EXPECT_TRUE(ReadFile(ScratchPath("whole/model.safetensors")) ==
              ReadFile(ScratchPath("resumed/model.safetensors")));
}

// One step, since later epochs draw other masks.
TEST(Tokenize, TrainingOnItsLinesGivesTheSameBytesInEveryTask) {
  std::string texts = "text,target,label\n";
  for (int row = 0; row < 6; ++row)
    absl::StrAppend(&texts, "some words in row ", row, " and more of them,t", row, ",", row % 2,
                    "\n");
  const std::string table = Scratch("texts.csv", texts);
  const std::string bert = absl::StrCat(
      " --tokenizer_name=bytes --seed=7 --config_name=",
      Scratch(
          "bert.json",
          R"({"model_type": "bert", "vocab_size": 260, "hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8})"),
      " --task=");
  const std::pair<std::string, std::string> runs[] = {
      {ChatModel() + "--max_seq_length=40", RaggedChats()},
      {bert + "masked_lm", table},
      {bert + "ernie_pretrain", table},
      {bert + "classification", table},
      {bert + "regression", table},
      {" --tokenizer_name=bytes --config_name=" +
           Scratch(
               "t5.json",
               R"({"model_type": "t5", "vocab_size": 260, "d_model": 8, "d_kv": 4, "num_heads": 2, "num_layers": 1, "d_ff": 8})"),
       table}};
  for (const auto& [flags, rows] : runs) {
    const auto train = [&](const std::string& file) {
      Lockstep("train", flags,
               " --max_steps=1 --threads=1 --mode=eager --overwrite_output_dir --train_file=", file,
               " --output_dir=", ScratchPath("out"));
      return Outcome(ScratchPath("out"));
    };
    const std::string lines = Lockstep("tokenize", flags, " --train_file=", rows);
    EXPECT_TRUE(train(rows) == train(Scratch("lines.jsonl", lines))) << flags;
  }
}

}  // namespace
}  // namespace lockstep
