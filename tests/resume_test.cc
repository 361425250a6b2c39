// Checkpoints: exact resumes, damage, limits and the best model.
#include "io/sha256.h"
#include "kernels/cpu/isa.h"
#include "tests/support/run.h"
#include "trainer/checkpoint/checkpoint.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

// Three steps an epoch, the last short, with dropout, shuffling, masking and a schedule.
std::string Flags(const std::string& out) {
  const std::string model = ChangedModel(Reference("models/ernie_pretraining"),
                                         {{"hidden_dropout_prob", 0.2}, {"mask_token_id", 1}});
  std::string rows;
  for (Json row : JsonLines(model + "/rows.jsonl")) {
    row.Erase("labels");
    rows += row.ToString() + "\n";
  }
  const std::string file = Scratch("rows.jsonl", rows);
  return absl::StrCat("train --model_name_or_path=", model, " --train_file=", file,
                      " --validation_file=", file, " --output_dir=", ScratchPath(out),
                      " --per_device_train_batch_size=3 --gradient_accumulation_steps=2 "
                      "--max_steps=7 --warmup_steps=2"
                      " --learning_rate=0.01 --logging_steps=1 --save_steps=1 ");
}

std::vector<int> Checkpoints(const std::string& out) {
  std::vector<int> steps;
  for (const std::string& name : ListFolder(ScratchPath(out))) {
    if (name.starts_with("checkpoint-")) steps.push_back(std::stoi(name.substr(11)));
  }
  return steps;
}

// Leaves the folder as a run that was killed after saving `step` would, but with later metrics.
void StopAfter(int step) {
  for (int later = step + 1; later <= 7; ++later)
    RemoveAll(ScratchPath(absl::StrCat("out/checkpoint-", later)));
  RemoveAll(ScratchPath("out/model.safetensors"));
  File(ScratchPath("out/metrics.jsonl"), File::Mode::kAppend).Write("{\"step\": 1");
}

TEST(Resume, FromAnyStepInANewProcessGivesTheUnbrokenRunsBytes) {
  Lockstep(Flags("out"));
  const std::string unbroken = Outcome(ScratchPath("out"));
  for (int step = 7; step >= 0; --step) {
    StopAfter(step);
    Shell("trainer/lockstep ", Flags("out"),
          "--resume_from_checkpoint=latest --threads=", 1 + step % 3,
          " --mode=", step % 2 == 0 ? "eager" : "static");
    EXPECT_EQ(ReadFile(ScratchPath("shell.log")).find(absl::StrCat("step ", step, "/")),
              std::string::npos);
    EXPECT_TRUE(Outcome(ScratchPath("out")) == unbroken) << step;
  }
  Lockstep(Flags("other"), "--resume_from_checkpoint=", ScratchPath("out/checkpoint-4"));
  EXPECT_TRUE(ReadFile(ScratchPath("other/model.safetensors")) ==
              ReadFile(ScratchPath("out/model.safetensors")));
}

TEST(Resume, AHalfWrittenOrDamagedCheckpointIsNeverPicked) {
  Lockstep(Flags("out"));
  const std::string unbroken = Outcome(ScratchPath("out"));
  const std::string last = ScratchPath("out/checkpoint-7");
  for (const std::string& name : ListFolder(last)) {
    for (const bool missing : {true, false}) {
      std::string bytes = ReadFile(JoinPath(last, name));
      bytes[bytes.size() / 2] ^= 1;
      missing ? RemoveAll(JoinPath(last, name)) : WriteFile(JoinPath(last, name), bytes);
      EXPECT_FAILS(Lockstep(Flags("out"), "--resume_from_checkpoint=", last), name);
      Scratch("out/checkpoint-8.incomplete/" + name, bytes);
      Lockstep(Flags("out"), "--resume_from_checkpoint=latest");
      EXPECT_TRUE(Outcome(ScratchPath("out")) == unbroken) << name;
      EXPECT_THAT(Checkpoints("out"), ElementsAre(1, 2, 3, 4, 5, 6, 7));
    }
  }
}

TEST(Resume, AFailedSaveKeepsWhatWasThere) {
  Lockstep(Flags("out"));
  StopAfter(3);
  EXPECT_FAILS(Shell("prlimit --fsize=16000 trainer/lockstep ", Flags("out"),
                     "--resume_from_checkpoint=latest"),
               "earlier checkpoints are kept");
  EXPECT_THAT(Checkpoints("out"), ElementsAre(1, 2, 3));
}

TEST(Resume, RefusesWhatWouldChangeTheRun) {
  Lockstep(Flags("out"));
  const std::string resume = Flags("out") + "--resume_from_checkpoint=latest ";
  EXPECT_FAILS(Lockstep(resume, "--learning_rate=0.02"),
               "--learning_rate was 0.01 and is now 0.02");
  EXPECT_FAILS(Lockstep(resume, "--seed=1"), "--seed was 42");
  EXPECT_FAILS(Lockstep(resume, "--max_steps=9"), "the schedule's length");
  EXPECT_FAILS(Lockstep(resume, "--gradient_accumulation_steps=1"), "--global_batch_size was 6");
  EXPECT_FAILS(Lockstep(resume, "--max_train_samples=13"), "the tokenized training data");
  EXPECT_FAILS(Lockstep(resume, "--model_name_or_path=",
                        ChangedModel(ScratchPath("changed"), {{"hidden_dropout_prob", 0}}, "less")),
               "\"hidden_dropout_prob\" was 0.2");
  StopAfter(3);
  EXPECT_FAILS(Lockstep(Flags("out")), "already holds checkpoints");
  EXPECT_FAILS(Lockstep(Flags("out"), "--overwrite_output_dir --model_name_or_path=",
                        ScratchPath("out/checkpoint-2")),
               "which this run starts from");
  Lockstep(Flags("out"), "--overwrite_output_dir --save_steps=5");
  EXPECT_THAT(Checkpoints("out"), ElementsAre(5));
}

TEST(Checkpoints, TheLimitKeepsTheBestWhichBecomesTheModel) {
  // The loss falls, so taking the greatest makes the first evaluation the best.
  const std::string flags =
      Flags("out") + "--save_total_limit=3 --load_best_model_at_end --greater_is_better ";
  EXPECT_FAILS(Lockstep(flags, "--metric_for_best_model=bleu"), "there is no eval_bleu");
  for (const char* resume : {"", "--resume_from_checkpoint=latest"}) {
    Lockstep(flags, resume);
    EXPECT_THAT(Checkpoints("out"), ElementsAre(3, 6, 7));
    EXPECT_TRUE(ReadFile(ScratchPath("out/model.safetensors")) ==
                ReadFile(ScratchPath("out/checkpoint-3/model.safetensors")));
    StopAfter(6);
  }
}

TEST(Checkpoints, SlicesOfAnyLayoutAreJoined) {
  const auto part = [](const char* name, const std::vector<float>& values) {
    Tensor tensor = Tensor::FromFloats({std::ssize(values)}, values);
    MutableParameterOf(tensor).name = name;
    return tensor;
  };
  MakeFolders(ScratchPath("c"));
  models::SaveTensors(ScratchPath("c/f"),
                      {part("a", {0, 1, 3}), part("b", {4}), part("c", {2, 5})});
  // The first two columns, in two runs, and the last column.
  Json manifest =
      Json::Parse(R"({"format_version": 1, "tensors": {"w": {"shape": [2, 3], "slices": [
      {"file": "f", "key": "a", "start": [0, 0], "shape": [2, 2], "offset": 0},
      {"file": "f", "key": "b", "start": [0, 0], "shape": [2, 2], "offset": 3},
      {"file": "f", "key": "c", "start": [0, 2], "shape": [2, 1], "offset": 0}]}}})");
  manifest.Set("files", Json::Object{{"f", Sha256::Of(File(ScratchPath("c/f")))}});
  manifest.Set("sha256", Sha256::Of(manifest.ToString()));
  Scratch("c/checkpoint.json", manifest.ToString());
  const Tensor whole = NewState("w", StateKind::kParameter, {DType::kF32, {2, 3}});
  trainer::Checkpoint(ScratchPath("c")).Load({whole});
  EXPECT_THAT(whole.ToFloats(), ElementsAre(0, 1, 2, 3, 4, 5));
  manifest.Set("format_version", 99);
  Scratch("c/checkpoint.json", manifest.ToString());
  EXPECT_FAILS(trainer::Checkpoint(ScratchPath("c")), "format version 99");
}

// Each sample was saved with its flags and --isa=sse2, the second on two tensor ranks. A later
// release may round differently.
TEST(Checkpoints, Version1StillResumes) {
  for (const auto& [name, tolerance] :
       {std::pair{"checkpoint_v1", 1e-5}, {"checkpoint_v1_ranks", 3e-3}}) {
    const std::string sample = JoinPath("tests/testdata", name);
    testing::internal::CaptureStderr();
    Lockstep("train --flagfile=", sample, "/flags --resume_from_checkpoint=", sample,
             "/checkpoint-2 --output_dir=", ScratchPath(name));
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::HasSubstr("the version of Lockstep's arithmetic was 1"));
    EXPECT_THAT(Logged(ScratchPath(name), "loss"),
                testing::Pointwise(testing::DoubleNear(tolerance), Logged(sample, "loss")));
  }
  OrThrow(kernels::cpu::SetIsa(kernels::cpu::SupportedIsas()[0]));
}

}  // namespace
}  // namespace lockstep
