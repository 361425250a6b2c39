#include "tests/fuzz/targets.h"

#include "core/status.h"
#include "data/chat/chat_template.h"
#include "data/files/data_file.h"
#include "data/files/list_cell.h"
#include "data/files/numbers.h"
#include "data/tokenizer/tokenizer.h"
#include "io/safetensors.h"
#include "io/sha256.h"
#include "models/hf/adapter_config.h"
#include "ops/state/parameter.h"
#include "static/ir/serialize.h"
#include "static/ir/text.h"
#include "static/ir/verifier.h"
#include "trainer/checkpoint/checkpoint.h"

namespace lockstep::fuzz {
namespace {

// Without WriteFile's wait for the disk.
std::string Put(const std::string& folder, std::string_view name, std::string_view bytes) {
  const File file(JoinPath(folder, name), File::Mode::kReplace);
  file.Write(bytes);
  return file.path();
}

// So that one input can hold a kind, or several files.
std::string_view TakeUntil(char end, std::string_view& bytes) {
  const std::string_view first = bytes.substr(0, bytes.find(end));
  bytes.remove_prefix(std::min(first.size() + 1, bytes.size()));
  return first;
}

std::string SmallSafetensors() {
  const std::string header =
      R"({"a":{"dtype":"F32","shape":[4],"data_offsets":[0,16]},"b":{"dtype":"F32","shape":[2,1],"data_offsets":[16,24]},"c":{"dtype":"U8","shape":[0],"data_offsets":[24,24]}})";
  const auto length = std::ssize(header);
  return absl::StrCat(BytesOf(std::span(&length, 1)), header, std::string(24, '1'));
}

Target Safetensors(const std::string& scratch) {
  const auto parse = [=](std::string_view bytes) {
    const SafetensorsReader reader(Put(scratch, "model.safetensors", bytes));
    for (const auto& [name, entry] : reader.entries()) {
      std::string values(
          entry.dtype ? NumElements(entry.extents) * SizeOf(*entry.dtype) : entry.bytes, '\0');
      reader.Read(entry, values.data());
    }
  };
  return {"safetensors", parse, {SmallSafetensors()}};
}

// The input is sealed with right checksums, or nothing behind them would be reached.
Target Checkpoints(const std::string& scratch) {
  const std::string digest = Sha256::Of(File(Put(scratch, "f", SmallSafetensors())));
  const auto parse = [=](std::string_view bytes) {
    Json manifest = Json::Parse(bytes);
    if (!manifest.Has("files")) manifest.Set("files", Json::Object{{"f", digest}});
    manifest.Set("sha256", Sha256::Of(manifest.ToString()));
    Put(scratch, trainer::kCheckpointFile, manifest.ToString());
    trainer::Checkpoint(scratch).Load(
        {NewState("w", StateKind::kParameter, {DType::kF32, {2, 3}})});
  };
  return {
      "checkpoint",
      parse,
      {R"({"format_version":1,"state":{"step":2},"tensors":{"w":{"shape":[2,3],"slices":[{"file":"f","key":"a","start":[0,0],"shape":[2,2],"offset":0},{"file":"f","key":"b","view":[2,3,1],"start":[0,2,0],"shape":[2,1,1],"offset":0}]}}})"}};
}

std::vector<std::string> ProgramFiles() {
  std::vector<std::string> files = {ReadFile("static/testdata/program_v1.pb")};
  for (const char* folder :
       {"tests/testdata/program_v1/inference", "tests/testdata/program_v1/training",
        "tests/testdata/program_v2/int4"}) {
    for (const std::string& name : ListFolder(folder)) {
      // The ranks of a training program need their mesh.
      if (name.ends_with(".pb") && ir::Deserialize(ReadFile(JoinPath(folder, name))).ok())
        files.push_back(ReadFile(JoinPath(folder, name)));
    }
  }
  return files;
}

Target ProgramFile() {
  return {"program_file",
          [](std::string_view bytes) { ir::Print(OrThrow(ir::Deserialize(bytes))); },
          ProgramFiles()};
}

Target ProgramText() {
  Target target{"program_text", [](std::string_view bytes) {
                  const ir::StaticProgram program = OrThrow(ir::Parse(bytes));
                  OrThrow(ir::Verify(program));
                  ir::Print(program);
                }};
  for (const std::string& file : ProgramFiles())
    target.seeds.push_back(ir::Print(OrThrow(ir::Deserialize(file))));
  return target;
}

// A file's name and a newline, its contents, and for a further text file, a form feed.
Target Tokenizers() {
  Target target{"tokenizer", [](std::string_view bytes) {
                  Tokenizer::Files files;
                  while (!bytes.empty()) {
                    const std::string name(TakeUntil('\n', bytes));
                    files[name] = name.ends_with(".model") ? std::exchange(bytes, {})
                                                           : TakeUntil('\f', bytes);
                  }
                  const Tokenizer tokenizer = Tokenizer::FromFiles(files);
                  const Tokenizer::Ids ids =
                      tokenizer.Encode("  The café's 12 cats<s> [MASK]\n世界 🙂");
                  tokenizer.Decode(tokenizer.Assemble(ids, ids, 20).ids);
                  tokenizer.SpecialId("mask_token");
                }};
  const std::string root = "tests/reference/data/tokenizers";
  for (const std::string& folder : ListFolder(root)) {
    for (const std::string& name : ListFolder(JoinPath(root, folder))) {
      if (name != "cases.json")
        target.seeds.push_back(
            absl::StrCat(name, "\n", ReadFile(absl::StrCat(root, "/", folder, "/", name))));
    }
  }
  target.seeds.emplace_back(
      "vocab.txt\n[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\ncat\n##s\n\ftokenizer_config.json\n"
      R"({"do_lower_case":true,"mask_token":"[MASK]"})");
  target.seeds.emplace_back(
      "vocab.json\n"
      R"({"T":0,"h":1,"Th":2})"
      "\fmerges.txt\n#version\nT h\n\fadded_tokens.json\n"
      R"({"<s>":3})");
  return target;
}

Target AdapterConfigs() {
  Target target{"adapter_config", [](std::string_view bytes) {
                  const models::AdapterConfig config(Json::Parse(bytes));
                  for (const char* path : {"", "lm_head", "model.layers.1.self_attn.k_proj"})
                    config.OptionsFor(path, /*is_inner_linear=*/true);
                }};
  const std::string root = "tests/reference/data/adapters";
  for (const std::string& folder : ListFolder(root))
    target.seeds.push_back(ReadFile(absl::StrCat(root, "/", folder, "/adapter_config.json")));
  return target;
}

// A digit that chooses the extension, and the contents.
Target Rows(const std::string& scratch) {
  const auto parse = [=](std::string_view bytes) {
    constexpr const char* kNames[] = {"rows.csv", "rows.tsv",   "rows.jsonl",  "rows.json",
                                      "rows.txt", "rows.conll", "rows.csv.gz", "rows.jsonl.zst"};
    if (bytes.empty()) return;
    const char* name = kNames[static_cast<uint8_t>(bytes[0] - '0') % std::size(kNames)];
    DataFile(Put(scratch, name, bytes.substr(1)))
        .ReadRows({.columns = {"text"}, .lists_words = true}, [](const Row& row) {
          if (!ListIn(row.Get("text"))) ParseNumber(row.Text("text"), ',');
        });
  };
  return {"rows",
          parse,
          {"0title\r\nlabel;text\r\n1;\"a \"\"b\"\"\r\nc\"\r\n", "1text\tlabel\na \"b\t0\n",
           "1\"text\"\t\"label\"\n\"a\tb\"\t0", "2{\"text\": \"a\"}\n\n{\"Text\": 1}",
           R"(3{"data": [{"text": "a]"}, {"text": "b"}]})",
           std::string("4\xff\xfe"
                       "a\0\n\0",
                       7),
           "0text\n\"['a\\x41' \"\"b\"\", 1]\"\n", "5# id = 1\na B-X\n\nb\tO\n",
           "6" + ReadFile("tests/reference/data/files/rows.csv.gz"),
           "7" + ReadFile("tests/reference/data/files/rows.jsonl.zst")}};
}

Target ChatTemplates() {
  const Json references = Json::ParseFile("tests/reference/data/chat.json");
  const Conversation conversation{
      references["conversations"].AsArray()[0], {}, references["variables"]};
  Target target{
      "chat_template", [=, tokenizer = Tokenizer::Bytes()](std::string_view bytes) {
        ChatTemplate::Of(tokenizer.WithChatTemplate(std::string(bytes)))->Encode(conversation);
      }};
  // The snippets try the language. A loop after each writes the turns.
  for (const Json& snippet : references["snippets"].AsArray()) {
    if (snippet["text"].is_null()) continue;
    target.seeds.push_back(snippet["template"].AsString() +
                           " {% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}");
  }
  for (const auto& [name, source] : references["templates"].AsObject())
    target.seeds.push_back(source.AsString());
  return target;
}

}  // namespace

std::vector<Target> Targets(const std::string& scratch) {
  MakeFolders(scratch);
  return {Safetensors(scratch), Checkpoints(scratch), ProgramFile(),   ProgramText(),
          Tokenizers(),         Rows(scratch),        ChatTemplates(), AdapterConfigs()};
}

}  // namespace lockstep::fuzz
