// Steps that go wrong or do nothing: gradients past the exact sums' range, values past fp16's, runs
// that learn nothing, and resumes under other flags.
#include "tests/support/recipes.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/spec.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string Bert(const std::string& out, const std::string& more_config = "") {
  const std::string config =
      R"({"model_type": "bert", "vocab_size": 300, "hidden_size": 16, "num_hidden_layers": 1,
      "num_attention_heads": 2, "intermediate_size": 20, "max_position_embeddings": 16)";
  return absl::StrCat("train --config_name=", Scratch("config.json", config + more_config + "}"),
                      " --threads=1 --overwrite_output_dir --output_dir=", ScratchPath(out), " ");
}

// One step of four micro-batches for each size of label.
std::string Regression(const std::string& out, const std::vector<double>& sizes) {
  std::vector<double> labels;
  for (const double size : sizes) labels.insert(labels.end(), {size, 1.1 * size, size, 0.9 * size});
  return absl::StrCat(Bert(out),
                      "--task=regression --shuffle=false --train_file=", RowsWithScores(labels),
                      " --per_device_train_batch_size=1 --gradient_accumulation_steps=4 "
                      "--num_train_epochs=1 --logging_steps=1 --learning_rate=0.01 ");
}

const std::vector<double> kSwings = {1, 5e6, 1e4, 1e17, 1, 1};

template <typename... Parts>
std::string NotesOf(const Parts&... parts) {
  testing::internal::CaptureStderr();
  const absl::Status status = CatchErrors([&] { Lockstep(parts...); });
  const std::string notes = testing::internal::GetCapturedStderr();
  OrThrow(status);
  return notes;
}

std::vector<int64_t> Exponents(const std::string& out) {
  std::vector<int64_t> exponents;
  for (const Json& line : JsonLines(ScratchPath(out + "/metrics.jsonl")))
    exponents.push_back(line.Int("grid_exponent", 0));
  return exponents;
}

std::string Weights(const std::string& out) {
  return ReadFile(ScratchPath(out + "/model.safetensors"));
}

// A copy of a model's folder, with the weights whose names end in `suffix` multiplied.
std::string Amplified(const std::string& folder, std::string_view suffix, float factor) {
  const std::string copy = ChangedModel(folder, {}, "amplified");
  const models::WeightFiles file(folder + "/model.safetensors");
  Tensors weights;
  for (const std::string& name : file.Names()) {
    std::vector<float> values = StoredValues(file, name);
    for (float& value : values) value *= name.ends_with(suffix) ? factor : 1;
    MutableParameterOf(weights.emplace_back(Tensor::FromFloats(file.ShapeOf(name), values))).name =
        name;
  }
  models::SaveTensors(copy + "/model.safetensors", weights);
  return copy;
}

// SGD shows the gradients in the weights, and fp32 sums have no range to leave.
TEST(Grid, FollowsTheGradientsUpAndDownAndGivesWhatFp32SumsDo) {
  for (const char* flags : {"", "--max_grad_norm=0 --learning_rate=1e-19"}) {
    Lockstep(Regression("exact", kSwings), "--optim=sgd ", flags);
    Lockstep(Regression("fast", kSwings), "--optim=sgd --gradient_sum=fast ", flags);
    EXPECT_THAT(Exponents("exact"), ElementsAre(0, 8, 8, 40, 0, 0));
    for (const char* key : {"loss", "grad_norm", "learning_rate"}) {
      const std::vector<double> expected = Logged(ScratchPath("fast"), key);
      for (size_t i = 0; i < kSwings.size(); ++i)
        EXPECT_NEAR(Logged(ScratchPath("exact"), key).at(i) / expected.at(i), 1, 1e-5) << key;
    }
    const models::WeightFiles exact(ScratchPath("exact/model.safetensors"));
    const models::WeightFiles fast(ScratchPath("fast/model.safetensors"));
    for (const std::string& name : fast.Names()) {
      EXPECT_THAT(StoredValues(exact, name),
                  testing::Pointwise(testing::FloatNear(1e-6), StoredValues(fast, name)));
    }
  }
}

TEST(Grid, ChangesNoBitInAnyModeNorAfterAResume) {
  for (const std::string precision : {"", "--bf16 --fp16_opt_level=O2 "}) {
    Lockstep(Regression("whole", kSwings), precision, "--save_steps=1");
    for (const char* flags : {"--mode=eager", "--optimize_offload --recompute"}) {
      Lockstep(Regression("out", kSwings), precision, flags);
      EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath("whole"))) << flags;
    }
    // Step 3 keeps the grid of step 2, though the finest would do.
    for (const int step : {2, 4}) {
      Lockstep(Regression("out", kSwings), precision,
               "--resume_from_checkpoint=", ScratchPath("whole/checkpoint-"), step);
      EXPECT_TRUE(Weights("out") == Weights("whole")) << step;
      const std::vector<int64_t> whole = Exponents("whole");
      EXPECT_EQ(Exponents("out"), std::vector(whole.begin() + step, whole.end()));
    }
  }
}

TEST(Grid, AStoredCheckpointKeepsIt) {
  const std::string sample = "tests/testdata/checkpoint_v1_grid";
  Lockstep("train --flagfile=", sample, "/flags --resume_from_checkpoint=", sample,
           "/checkpoint-1 --output_dir=", ScratchPath("out"));
  EXPECT_THAT(Exponents("out"), ElementsAre(8, 0));
  EXPECT_NEAR(Logged(ScratchPath("out"), "loss").back(), Logged(sample, "loss").back(), 1e-5);
}

TEST(Grid, ARepeatIsNoSkipForTheLossScale) {
  Lockstep(Regression("out", {5e6, 5e6, 5e6, 1}), "--fp16 --scale_loss=0.03125 --save_steps=4");
  const Json::Array lines = JsonLines(ScratchPath("out/metrics.jsonl"));
  std::vector<bool> skipped;
  for (const Json& line : lines) skipped.push_back(line["skipped"].AsBool());
  EXPECT_THAT(skipped, ElementsAre(true, false, false, false));
  EXPECT_THAT(Exponents("out"), ElementsAre(0, 8, 8, 0));
  for (const char* name : {"updates", "loss_scale.good_steps"}) {
    const Tensor count = NewState(name, StateKind::kOptimizer, {DType::kI64, {}});
    trainer::Checkpoint(ScratchPath("out/checkpoint-4")).Load({count});
    EXPECT_THAT(count.ToInts(), ElementsAre(3)) << name;
  }
}

TEST(Grid, LargeTermsThatCancelEndTheSearch) {
  const std::string pair =
      "{\"input_ids\": [5], \"label\": 1e12}\n"
      "{\"input_ids\": [5], \"label\": -1e12}\n";
  EXPECT_THAT(
      NotesOf(Bert("out", R"(, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0)"),
              "--task=regression --per_device_train_batch_size=1 --global_batch_size=2 "
              "--max_steps=2 --logging_steps=1 --train_file=",
              Scratch("rows.jsonl", pair)),
      HasSubstr("Nothing was learned: the gradient was zero"));
  EXPECT_THAT(Exponents("out"), ElementsAre(24, 24));
}

TEST(Grid, WhatFp32CannotHoldStopsTheRun) {
  const auto with_head_times = [](float factor) {
    Lockstep("train --model_name_or_path=",
             Amplified(Reference("models/ernie_regression"), "classifier.weight", factor),
             " --train_file=", RowsWithScores({1e30}), " --output_dir=", ScratchPath("never"));
  };
  EXPECT_FAILS(with_head_times(1e7), "step 1: the gradients are too large for fp32");
  EXPECT_THAT(FailureOf([&] { with_head_times(1e20); }),
              testing::MatchesRegex("step 1: the weight '[a-zA-Z_.]+': its gradient is not finite; "
                                    "look at this step's data, or lower --learning_rate"));
  EXPECT_FAILS(Lockstep(Regression("out", {1e25})), "step 1: the loss is not finite");
  EXPECT_FAILS(Lockstep(Regression("out", {1e19}), "--max_grad_norm=0"), "give --max_grad_norm");
}

TEST(Grid, IsPartOfAStoredProgramAndAReleasedOneSaysWhatToDo) {
  Lockstep(Regression("whole", kSwings));
  Lockstep("compile --for=training ", Regression("program", kSwings).substr(sizeof("train")));
  Lockstep("train --program=", ScratchPath("program"), " --output_dir=", ScratchPath("out"));
  EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath("whole")));
  const std::string sample = "tests/testdata/program_v1/";
  EXPECT_FAILS(Shell("trainer/lockstep train --program=", sample, "training --train_file=", sample,
                     "rows.jsonl --learning_rate=1e9 --output_dir=", ScratchPath("released")),
               "have a fixed range; compile it again");
}

TEST(Learning, ARunWithNoCountedLabelFails) {
  const std::string run = absl::StrCat(
      Bert("out"), "--task=masked_lm --per_device_train_batch_size=1 --shuffle=false --train_file=",
      ScratchPath("rows.jsonl"), " --logging_steps=1 ");
  const std::string blank = "{\"input_ids\": [5, 6], \"labels\": [-100, -100]}\n";
  Scratch("rows.jsonl", blank + blank);
  for (const char* steps : {"--max_steps=1", "--max_steps=50"}) {
    EXPECT_FAILS(Lockstep(run, steps), "no label counted in any step on " + ScratchPath("rows"));
    EXPECT_LE(Logged(ScratchPath("out"), "loss").size(), 2);
    EXPECT_FALSE(IsFile(ScratchPath("out/model.safetensors")));
  }
  // A resume knows that a step before it counted.
  Scratch("rows.jsonl", "{\"input_ids\": [5, 6], \"labels\": [7, -100]}\n" + blank);
  Lockstep(run, "--max_steps=2 --save_steps=1");
  EXPECT_THAT(
      NotesOf(run, "--max_steps=2 --resume_from_checkpoint=", ScratchPath("out/checkpoint-1")),
      testing::Not(HasSubstr("Nothing was learned")));
}

TEST(Learning, ARunOfSkippedStepsFailsAndSomeSkipsAreCounted) {
  const std::string run = Regression("out", {1e3, 1e3, 1e3}) + "--fp16 --save_steps=1 ";
  for (const char* resume : {"", "--resume_from_checkpoint=latest"}) {
    EXPECT_THAT(FailureOf([&] { Lockstep(run, resume); }),
                AllOf(HasSubstr("every step was skipped"), HasSubstr("--bf16")));
    EXPECT_FALSE(IsFile(ScratchPath("out/model.safetensors")));
  }
  EXPECT_THAT(NotesOf(run, "--scale_loss=256"), HasSubstr(" of 3 steps were skipped"));
  EXPECT_THAT(NotesOf(Regression("out", {1}), "--warmup_steps=1"),
              HasSubstr("the learning rate was zero in every step; train for longer"));
}

TEST(Fp16, T5TrainsThoughItsFeedForwardLayersPassTheRange) {
  const std::string model = Amplified(Reference("models/t5_v1_1"), "wo.weight", 1e6);
  const std::string run =
      absl::StrCat("train --model_name_or_path=", model, " --train_file=", model,
                   "/rows.jsonl --max_steps=2 --logging_steps=1 --overwrite_output_dir "
                   "--output_dir=");
  Lockstep(run, ScratchPath("fp32"));
  for (const char* level : {"O1", "O2"}) {
    Lockstep(run, ScratchPath("out"), " --fp16 --scale_loss=256 --fp16_opt_level=", level);
    for (const char* key : {"loss", "grad_norm"}) {
      EXPECT_NEAR(Logged(ScratchPath("out"), key).at(1) / Logged(ScratchPath("fp32"), key).at(1), 1,
                  0.01)
          << level << key;
    }
  }
}

TEST(Fp16, EveryCommandThatOverflowsNamesBf16) {
  const auto expect_advice = [](const std::string& command) {
    EXPECT_FAILS(Lockstep(command, " --fp16"), "too large for fp16, so use --bf16") << command;
    Lockstep(command, " --bf16");
  };
  for (const auto& [name, weight] : {std::pair{"t5", "SelfAttention.v.weight"},
                                     {"bert_classification", "value.weight"},
                                     {"bert_masked_lm", "value.weight"}}) {
    RemoveAll(ScratchPath("amplified"));
    const std::string model = Amplified(Reference(absl::StrCat("models/", name)), weight, 1e7);
    expect_advice(absl::StrCat("eval --model_name_or_path=", model, " --validation_file=", model,
                               "/rows.jsonl"));
    const std::string with_mask = ChangedModel(model, {{"mask_token_id", 1}}, name);
    expect_advice(absl::StrCat("predict --model_name_or_path=", with_mask, " --test_file=",
                               Scratch("test.jsonl", "{\"input_ids\": [5, 1, 6]}\n")));
  }
  Lockstep("train --config_name=", Scratch("gpt2.json", R"({"model_type": "gpt2", "vocab_size": 256,
           "n_positions": 8, "n_embd": 8, "n_head": 1, "n_layer": 1, "initializer_range": 1e3})"),
           " --tokenizer_name=bytes --max_steps=1 --train_file=", Scratch("a.txt", "some text"),
           " --output_dir=", ScratchPath("gpt2"));
  expect_advice("generate --prompt=a --max_new_tokens=1 --model_name_or_path=" +
                ScratchPath("gpt2"));
}

TEST(Metrics, TheLastStepIsLoggedWhateverEndsTheRun) {
  const std::string run = Regression("out", {1, 1, 1, 1, 1}) + "--logging_steps=2";
  Lockstep(run);
  EXPECT_THAT(Logged(ScratchPath("out"), "step"), ElementsAre(2, 4, 5));
  TrainerSpec spec;
  spec.callbacks.after_step = [](const Metrics& metrics) {
    return metrics.at("step") == 3 ? Callbacks::kStop : Callbacks::kContinue;
  };
  std::ostringstream out;
  OrThrow(trainer::RunCommand(absl::StrSplit(run, ' ', absl::SkipEmpty()), out, spec));
  EXPECT_THAT(Logged(ScratchPath("out"), "step"), ElementsAre(2, 3));
}

// Transformers would keep the short step's whole micro-batches, and take four steps.
TEST(DropLast, LeavesOutAWholeShortStep) {
  Lockstep(Bert("out"), "--task=regression --train_file=", RowsWithScores(std::vector(10, 1.0)),
           " --dataloader_drop_last --per_device_train_batch_size=2 "
           "--gradient_accumulation_steps=3 --num_train_epochs=2 --logging_steps=1");
  EXPECT_THAT(Logged(ScratchPath("out"), "step"), ElementsAre(1, 2));
}

class Resuming : public testing::Test {
 protected:
  // Trains with `flags`, and returns a command that resumes that from step 1.
  static std::string After(const std::string& flags) {
    Lockstep(Regression("whole", {1, 2, 3, 4}), "--save_steps=1 ", flags);
    return absl::StrCat(Regression("out", {1, 2, 3, 4}), flags,
                        " --resume_from_checkpoint=", ScratchPath("whole/checkpoint-1"), " ");
  }
};

TEST_F(Resuming, RefusesEachChangeByNameAndAllAtOnce) {
  const std::string resume =
      After("--validation_file=" + ScratchPath("scores.jsonl") +
            " --eval_strategy=steps --metric_for_best_model=loss --load_best_model_at_end");
  std::string all;
  std::vector<std::string> names;
  for (const std::string flag :
       {"--seed=1", "--shuffle=true", "--dataloader_drop_last=true", "--learning_rate=1",
        "--weight_decay=1", "--adam_beta1=0.5", "--adam_beta2=0.5", "--adam_epsilon=1",
        "--max_grad_norm=2", "--lr_scheduler_type=cosine", "--warmup_steps=1",
        "--per_device_train_batch_size=2", "--gradient_sum=fast", "--bf16=true", "--eval_steps=3",
        "--logging_steps=2", "--load_best_model_at_end=false", "--metric_for_best_model=mse",
        "--greater_is_better=true"}) {
    names.push_back(flag.substr(0, flag.find('=')));
    EXPECT_THAT(FailureOf([&] { Lockstep(resume, flag); }),
                AllOf(HasSubstr("would change the run"), HasSubstr(names.back())));
    absl::StrAppend(&all, flag, " ");
  }
  const std::string message = FailureOf([&] { Lockstep(resume, all); });
  for (const std::string& name : names) EXPECT_THAT(message, HasSubstr(name));
  EXPECT_FAILS(Lockstep(resume, "--max_eval_samples=3"), "the tokenized validation data");
}

TEST_F(Resuming, SaysNothingOfFlagsThatChangeNothing) {
  const std::string resume = After("--validation_file=" + ScratchPath("scores.jsonl"));
  EXPECT_THAT(NotesOf(resume,
                      "--mode=eager --recompute --optimize_offload --eval_steps=3 --save_steps=3 "
                      "--logging_steps=2 --per_device_eval_batch_size=3 --optim=adamw_torch"),
              testing::Not(HasSubstr("result")));
  EXPECT_TRUE(Weights("out") == Weights("whole"));
}

TEST_F(Resuming, NamesAnotherRoundingOrLengthAndGoesOn) {
  const std::string resume = After("--gradient_sum=fast --lr_scheduler_type=constant");
  Shell("trainer/lockstep ", resume, "--nproc=2 --tensor_parallel_degree=2 --num_train_epochs=0.5");
  EXPECT_THAT(ReadFile(ScratchPath("shell.log")),
              AllOf(testing::Not(HasSubstr("--tensor_parallel_degree was")),
                    HasSubstr(R"(fast sums, was "--nproc=1" and is now "--nproc=2")"),
                    HasSubstr("--num_train_epochs) was 4 and is now 2")));
  // The release did not record the degree.
  for (const std::string name : {"checkpoint_v1", "checkpoint_v1_ranks"}) {
    const std::string sample = JoinPath("tests/testdata", name);
    const std::string notes =
        NotesOf("train --flagfile=", sample, "/flags --resume_from_checkpoint=", sample,
                "/checkpoint-2 --output_dir=", ScratchPath(name));
    EXPECT_EQ(notes.find("--tensor_parallel_degree was 2 and is now 1") != std::string::npos,
              name.ends_with("ranks"));
  }
}

TEST_F(Resuming, KnowsTheTokenizerThatMasksTokenizedRows) {
  const std::string run = absl::StrCat(Bert("out", R"(, "mask_token_id": 1)"),
                                       "--task=masked_lm --train_file=", RowsWithScores({1, 1}),
                                       " --max_steps=2 --save_steps=1 ");
  Lockstep(run);
  EXPECT_FAILS(Lockstep(run, "--resume_from_checkpoint=latest --tokenizer_name=bytes"),
               "(--tokenizer_name) was \"none\"");
}

TEST_F(Resuming, DoesNotCallRestoredWeightsNew) {
  const std::string run =
      absl::StrCat("train --model_name_or_path=", Reference("models/bert_masked_lm"),
                   " --task=regression --max_steps=2 --save_steps=1 "
                   "--resume_from_checkpoint=latest --train_file=",
                   RowsWithScores({1, 2}), " --output_dir=", ScratchPath("out"));
  EXPECT_THAT(NotesOf(run), HasSubstr("Newly initialized"));
  EXPECT_THAT(NotesOf(run),
              AllOf(HasSubstr("Resuming from"), testing::Not(HasSubstr("Newly initialized"))));
}

}  // namespace
}  // namespace lockstep
