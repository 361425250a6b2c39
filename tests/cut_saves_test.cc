// A save that is cut at any of its writes leaves the earlier files or the new ones.
#include <cerrno>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "io/own_files.h"
#include "io/sha256.h"
#include "io/staged_files.h"
#include "models/save_weights.h"
#include "ops/ops.h"
#include "serving/save.h"
#include "tests/support/cuts.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using testing::AnyOf;
using View = std::map<std::string, std::string>;

// What any reader finds: the checksum of each file, but for logs and temporary files.
View Seen(const std::string& folder) {
  View view;
  for (const std::string& name : ListFolder(folder)) {
    if (IsFile(JoinPath(folder, name)) && name != "metrics.jsonl" && name[0] != '.' &&
        !name.ends_with(".incomplete"))
      view[name] = Sha256::Of(File(JoinPath(folder, name)));
  }
  if (view.contains("README.md")) {
    const std::string card = ReadFile(folder + "/README.md");
    view["README.md"] = card.substr(0, card.find("--output_dir"));  // The copies differ in that.
  }
  return view;
}

void CopyFolder(const std::string& from, const std::string& to) {
  RemoveAll(to);
  fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::copy_symlinks);
}

// `save` writes the earlier files, or the later ones, into a folder.
class Cuts {
 public:
  using Save = std::function<void(const std::string& folder, bool later)>;

  Cuts(Save save, std::string seal) : save_(std::move(save)), seal_(std::move(seal)) {
    MakeFolders(start_);
    save_(start_, false);
    WriteFile(start_ + "/notes.txt", "mine");
    earlier_ = Seen(start_);
    CopyFolder(start_, folder_);
    save_(folder_, true);
    later_ = Seen(folder_);
    EXPECT_NE(earlier_, later_);
    EXPECT_TRUE(later_.contains("notes.txt"));
  }

  // A kill before a call leaves the folder as it then is. Returns the calls that there were.
  std::set<std::string> KillAtEachCall(bool has_links) const {
    std::set<std::string> calls;
    std::vector<std::string> remains;
    CopyFolder(start_, folder_);
    {
      const WatchFileCalls watch([&](std::string_view call) {
        calls.emplace(call);
        CopyFolder(folder_, remains.emplace_back(ScratchPath(absl::StrCat("cut", remains.size()))));
        return !has_links && call.ends_with("link") && call != "unlink" ? EPERM : 0;
      });
      save_(folder_, true);
    }
    EXPECT_EQ(Seen(folder_), later_);
    for (const std::string& folder : remains) {
      SCOPED_TRACE(folder);
      const View seen = Seen(folder);
      if (has_links || seen.contains(seal_)) {
        EXPECT_THAT(seen, AnyOf(earlier_, later_));
      }
      CopyFolder(folder, folder_);
      StagedFiles::Recover(folder_, {seal_});
      EXPECT_THAT(Seen(folder_), AnyOf(earlier_, later_));
      EXPECT_TRUE(!seen.contains(seal_) || Seen(folder_) == seen);
      for (const std::string& name : ListFolder(folder_))
        EXPECT_FALSE(IsLink(JoinPath(folder_, name))) << name;
      save_(folder, true);
      EXPECT_EQ(Seen(folder), later_);
    }
    return calls;
  }

  // One call fails, and the save tidies up. Returns how many of the saves failed.
  int FailEachCall() const {
    int failures = 0;
    for (int cut = 0, calls = 1; cut < calls; ++cut) {
      CopyFolder(start_, folder_);
      calls = 0;
      const absl::Status status = CatchErrors([&] {
        const WatchFileCalls watch([&](std::string_view) { return calls++ == cut ? ENOSPC : 0; });
        save_(folder_, true);
      });
      failures += !status.ok();
      EXPECT_THAT(Seen(folder_), AnyOf(status.ok() ? later_ : earlier_, later_)) << cut;
      EXPECT_TRUE(status.ok() || absl::StrContains(status.message(), "No space left")) << status;
    }
    return failures;
  }

  void ExpectOldOrNewInEveryCase() const {
    EXPECT_THAT(KillAtEachCall(true),
                testing::IsSupersetOf({"write", "rename", "link", "symlink", "mkdir"}));
    KillAtEachCall(false);
    EXPECT_GT(FailEachCall(), 10);
  }

 private:
  Save save_;
  std::string seal_;
  std::string start_ = ScratchPath("start");
  std::string folder_ = ScratchPath("folder");
  View earlier_;
  View later_;
};

// The two differ in their weights and their configuration, and each has a file that the other
// lacks.
std::string Model(bool later) {
  const std::string name = later ? "later" : "earlier";
  if (IsFolder(ScratchPath(name))) return ScratchPath(name);
  Json config = Json::ParseFile("tests/testdata/checkpoint_v1/config.json");
  config.Set("initializer_range", later ? 0.1 : 0.2);
  Scratch(name + "/config.json", config.ToString());
  later ? Scratch(name + "/generation_config.json", "{}")
        : Scratch(name + "/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n");
  return ScratchPath(name);
}

TEST(CutSaves, OfAModel) {
  const auto train = [](const std::string& folder, bool later) {
    Lockstep("train --train_file=tests/testdata/checkpoint_v1/rows.jsonl --max_steps=1 --threads=1",
             " --mode=eager --overwrite_output_dir --config_name=", Model(later),
             " --output_dir=", folder);
  };
  Cuts(train, "model.safetensors").ExpectOldOrNewInEveryCase();
}

TEST(CutSaves, OfACompiledProgram) {
  const auto compile = [](const std::string& folder, bool later) {
    Lockstep("compile --for=training --overwrite_output_dir --config_name=", Model(later),
             " --output_dir=", folder);
  };
  Cuts(compile, "program.json").ExpectOldOrNewInEveryCase();
}

TEST(CutSaves, OfSaveProgram) {
  const auto save = [](const std::string& folder, bool later) {
    const Tensor bias = Full({2}, later ? 2 : 1);
    const auto function = [&](const TensorMap& inputs) {
      return TensorMap{{"y", later ? inputs.at("x") + bias : inputs.at("x") * bias}};
    };
    OrThrow(SaveProgram(OrThrow(Compile(function, {{"x", {DType::kF32, {2}}}})), folder));
  };
  Cuts(save, "program.json").ExpectOldOrNewInEveryCase();
}

TEST(CutSaves, OfSaveWeights) {
  const auto save = [](const std::string& folder, bool later) {
    const Tensor weight = Full({2}, later ? 2 : 1);
    MutableParameterOf(weight).name = "w";
    OrThrow(SaveWeights(folder + "/weights", {weight}));
  };
  const Cuts cuts(save, "weights");
  EXPECT_THAT(cuts.KillAtEachCall(true), testing::IsSupersetOf({"write", "rename"}));
  EXPECT_GE(cuts.FailEachCall(), 2);
}

TEST(CutSaves, AFileThatComesDuringTheRunStaysAndSoDoesTheNewModel) {
  const std::string out = ScratchPath("out");
  const WatchFileCalls watch([&](std::string_view) {
    if (IsFolder(out + "/runs")) WriteFile(out + "/config.json", "mine");
    return 0;
  });
  const std::string failure = FailureOf(
      [&] { Lockstep("train --flagfile=tests/testdata/checkpoint_v1/flags --output_dir=", out); });
  EXPECT_THAT(failure, testing::HasSubstr("config.json would be replaced"));
  EXPECT_EQ(ReadFile(out + "/config.json"), "mine");
  EXPECT_THAT(Lockstep("eval --validation_file=tests/testdata/checkpoint_v1/rows.jsonl",
                       " --model_name_or_path=", failure.substr(failure.rfind(' ') + 1)),
              testing::HasSubstr("eval_loss"));
}

}  // namespace
}  // namespace lockstep
