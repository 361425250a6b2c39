#include "trainer/train.h"

#include <chrono>

#include "absl/strings/str_format.h"
#include "core/threads.h"
#include "io/progress.h"
#include "kernels/cpu/isa.h"
#include "trainer/evaluator.h"
#include "trainer/metrics_log.h"
#include "trainer/stepper.h"

namespace lockstep::trainer {
namespace {

void CheckOutputFolder(const Options& options) {
  Require(!IsFile(options.output_dir), "--output_dir=", options.output_dir, " is a file");
  Require(options.overwrite_output_dir || !models::HoldsModel(options.output_dir),
          options.output_dir,
          " already holds a model; choose another --output_dir, or pass --overwrite_output_dir");
}

// The steps between evaluations, or zero for none before the end.
int64_t EvalInterval(const Options& o, const TrainingPlan& plan) {
  if (o.eval_steps > 0) return o.eval_steps;
  if (o.eval_strategy == "steps") return o.logging_steps;
  return o.eval_strategy == "no" ? 0 : plan.sampler.StepsPerEpoch();
}

void Announce(const Options& options, const models::Model& model, const TrainingPlan& plan) {
  int64_t parameters = 0;
  for (const Tensor& parameter : model.Parameters())
    parameters += NumElements(parameter.shape()).value();
  Note(absl::StrFormat(
      "Training %d parameters on %d examples for %d steps of %d (%s mode, %d threads, %s)",
      parameters, plan.sampler.examples, plan.steps,
      plan.sampler.micro_batch_size * plan.sampler.micro_batches, options.mode, ThreadCount(),
      kernels::cpu::CurrentIsa()));
}

}  // namespace

void Train(const Options& options) {
  CheckOutputFolder(options);
  Job job(options);
  const Dataset data = job.Prepare(options.train_file, Split::kTraining, options.max_train_samples);
  std::optional<Dataset> validation;
  if (!options.validation_file.empty()) {
    validation = job.Prepare(options.validation_file, Split::kValidation, options.max_eval_samples);
  }
  const TrainingPlan plan(options, data.size());
  const models::LoadedModel loaded = job.LoadModel();
  Stepper stepper(job, *loaded.model, data, plan);
  Evaluator evaluator(job, loaded);
  const int64_t eval_interval = EvalInterval(options, plan);

  MakeFolders(options.output_dir);
  MetricsLog log(options.output_dir);
  Announce(options, *loaded.model, plan);
  StepCounter counter(options.seed);
  Progress progress("step", plan.steps);
  while (counter.done() < plan.steps) {
    const int64_t step = counter.done() + 1;
    const auto start = std::chrono::steady_clock::now();
    const StepResult result =
        WithContext(absl::StrCat("step ", step), [&] { return stepper.Step(counter); });
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    const double speed = static_cast<double>(result.tokens) / seconds;
    const bool last = step == plan.steps;
    const bool logs = step % options.logging_steps == 0;
    if (logs) {
      log.Write(step, Json::Object{{"loss", result.loss},
                                   {"grad_norm", double{result.grad_norm}},
                                   {"learning_rate", double{result.learning_rate}},
                                   {"step_s", seconds},
                                   {"tokens_per_s", speed}});
    }
    progress.Update(step, absl::StrFormat("loss %.4f  %.0f tokens/s", result.loss, speed),
                    logs || last);
    if (validation && (last || (eval_interval > 0 && step % eval_interval == 0))) {
      const Json metrics = evaluator.Evaluate(*validation);
      log.Write(step, metrics);
      Note(absl::StrCat("step ", step, "  ", Summary(metrics)));
    }
  }
  models::SaveModel(options.output_dir, loaded, job.context().tokenizer);
  Note("Saved the model in " + options.output_dir);
}

}  // namespace lockstep::trainer
