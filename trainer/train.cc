#include "trainer/train.h"

#include <chrono>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/accelerator.h"
#include "core/threads.h"
#include "distributed/host.h"
#include "distributed/stop_signals.h"
#include "io/progress.h"
#include "kernels/cpu/isa.h"
#include "ops/profile.h"
#include "ops/storage.h"
#include "trainer/agreement.h"
#include "trainer/evaluator.h"
#include "trainer/memory_check.h"
#include "trainer/metrics_log.h"
#include "trainer/output_folder.h"
#include "trainer/precision.h"
#include "trainer/program_flags.h"
#include "trainer/resume.h"

namespace lockstep::trainer {
namespace {

// In steps, for a strategy of "no", "epoch" or "steps". Zero is never.
int64_t Interval(const std::string& strategy, int64_t steps, const TrainingPlan& plan) {
  if (strategy == "no") return 0;
  return strategy == "epoch" ? plan.sampler.StepsPerEpoch() : steps;
}

bool Due(int64_t step, int64_t interval) { return interval > 0 && step % interval == 0; }

bool AnyRank(bool own, const std::string& what) {
  int64_t count = own;
  distributed::SumOverRanks({&count, 1}, what);
  return count > 0;
}

models::LoadedModel LoadIfItFits(Job& job, const Dataset& data,
                                 const std::vector<Dataset>& validation, const TrainingPlan& plan) {
  models::LoadedModel loaded = job.OpenModel();
  CheckMemory(job, Workload(job, &data, validation));
  job.LayOut(loaded, plan.FirstBatch(data));
  return loaded;
}

class Loop {
 public:
  // Reads and checks everything, and writes nothing to the output folder.
  Loop(const Options& options, const OutputFolder& output, const std::optional<Checkpoint>& resume)
      : options_(options),
        output_(output),
        job_(options),
        data_(job_.Prepare(job_.options().train_file, Split::kTraining, options.max_train_samples)),
        validation_(job_.PrepareValidation()),
        plan_(options, data_.size()),
        loaded_(LoadIfItFits(job_, data_, validation_, plan_)),
        stepper_(job_, *loaded_.model, data_, plan_),
        evaluator_(job_, loaded_),
        settings_(RunSettings(job_, loaded_, data_, plan_, validation_)),
        counter_(options.seed, resume ? resume->state()["step"].AsInt() : 0) {
    if (resume) Restore(*resume);
    if (options.TracksBest()) CheckMetricName();
    Require(!options.profile || plan_.steps > first_step_,
            "--profile leaves out the first step, so it needs at least two");
  }

  Outcome Run(int64_t logged) {
    const distributed::StopSignals signals(distributed::StopSignals::OnSecond::kDie);
    MetricsLog log(options_.output_dir, logged, distributed::IsRankZero());
    Announce();
    const Options& o = options_;
    const int64_t eval_interval =
        Interval(o.eval_strategy.empty() && o.eval_steps == 0 ? "epoch" : o.eval_strategy,
                 o.eval_steps > 0 ? o.eval_steps : o.logging_steps, plan_);
    const int64_t save_interval = Interval(o.save_strategy, o.save_steps, plan_);
    Progress progress("step", plan_.steps, counter_.done());
    while (counter_.done() < plan_.steps && !stopped_) {
      Step(log, progress);
      const int64_t step = counter_.done();
      if (!validation_.empty() && (step == plan_.steps || stopped_ || Due(step, eval_interval)))
        Evaluate(log);
      const bool interrupted = AnyRank(distributed::StopSignals::First() != 0, "ending a step") &&
                               step < plan_.steps && !stopped_;
      if (Due(step, save_interval) || step == best_step_ || interrupted) Save(log);
      if (interrupted) {
        return {latest_, absl::StrCat("stopped by a signal after step ", step, " of ", plan_.steps,
                                      ", and saved ", output_.CheckpointPath(step),
                                      "; go on with --resume_from_checkpoint=latest")};
      }
    }
    if (o.profile) Note(profile_.Report());
    if (o.load_best_model_at_end && best_step_ != counter_.done()) {
      Note(absl::StrCat("Loading the best model, from step ", best_step_));
      Checkpoint(best_folder_).Load(loaded_.model->Parameters());
    }
    models::SaveModel(o.output_dir, loaded_, job_.context().tokenizer);
    Note("Saved the model in " + o.output_dir);
    return {latest_};
  }

 private:
  void Restore(const Checkpoint& checkpoint) {
    CheckSettings(checkpoint, settings_);
    Require(counter_.done() <= plan_.steps, checkpoint.folder(), " is already past this run's ",
            plan_.steps, " steps");
    checkpoint.Load(loaded_.model->Parameters());
    checkpoint.Load(stepper_.State());
    best_step_ = checkpoint.state().Int("best_step", 0);
    best_value_ = checkpoint.state().Double("best_value", 0);
    best_folder_ = best_step_ == counter_.done()
                       ? checkpoint.folder()
                       : absl::StrCat(checkpoint.folder(), "/../checkpoint-", best_step_);
    Require(!options_.load_best_model_at_end || best_step_ == 0 || IsFolder(best_folder_),
            "the best model so far is in checkpoint-", best_step_, ", which is not beside ",
            checkpoint.folder());
    best_folder_ =
        std::filesystem::weakly_canonical(best_folder_);  // The one resumed from may be pruned.
    Note("Resuming from " + checkpoint.folder());
  }

  // A misspelt name would otherwise show only after an epoch of training.
  void CheckMetricName() {
    std::vector<Dataset> samples = validation_;
    for (Dataset& sample : samples) sample.Limit(2);
    const Json metrics = evaluator_.Evaluate(samples, /*trial=*/true);
    if (!metrics.is_null()) MetricIn(metrics);
  }

  double MetricIn(const Json& metrics) const {
    const auto name = [](std::string* out, const auto& metric) { *out += metric.first; };
    Require(metrics.Has(options_.metric_for_best_model), "--metric_for_best_model: there is no ",
            options_.metric_for_best_model, "; this task has ",
            absl::StrJoin(metrics.AsObject(), ", ", name));
    return metrics[options_.metric_for_best_model].AsDouble();
  }

  void Announce() const {
    const Accelerator* gpu = AcceleratorOf(CurrentDevice());
    int64_t parameters = 0;
    for (const Tensor& parameter : loaded_.model->Parameters())
      parameters += NumElements(WholeType(parameter).shape).value();
    Note(absl::StrFormat(
        "Training %s (%d parameters) on %d examples for %d steps of %d, in %s mode and %s on %s%s",
        loaded_.config["architectures"].AsArray()[0].AsString(), parameters, data_.size(),
        plan_.steps, plan_.sampler.micro_batch_size * plan_.sampler.micro_batches, options_.mode,
        PrecisionName(options_),
        options_.nproc > 1 ? absl::StrCat(options_.nproc, " ranks of ") : "",
        gpu ? gpu->Model()
            : absl::StrCat(ThreadCount(), " ", kernels::cpu::CurrentIsa(), " threads")));
  }

  void Step(MetricsLog& log, Progress& progress) {
    const int64_t step = counter_.done() + 1;
    const auto start = std::chrono::steady_clock::now();
    const StepResult result = WithContext(absl::StrCat("step ", step), [&] {
      std::optional<ProfileScope> scope;
      if (options_.profile && step > first_step_) scope.emplace(profile_);
      return stepper_.Step(counter_);
    });
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    const double speed = static_cast<double>(result.tokens) / seconds;
    const bool logs = Due(step, options_.logging_steps);
    Json line = Json::Object{{"loss", result.loss},
                             {"grad_norm", result.grad_norm},
                             {"learning_rate", result.learning_rate},
                             {"step_s", seconds},
                             {"tokens_per_s", speed}};
    if (result.loss_scale) {
      line.Set("loss_scale", *result.loss_scale);
      line.Set("skipped", result.skipped);
      if (result.skipped) {
        Note(absl::StrCat("step ", step, " is skipped: gradients overflowed at a loss scale of ",
                          *result.loss_scale));
      }
    }
    if (logs) log.Write(step, line);
    progress.Update(step, absl::StrFormat("loss %.4f  %.0f tokens/s", result.loss, speed),
                    logs || step == plan_.steps);
    Report(line, options_.spec->callbacks.after_step);
  }

  void Evaluate(MetricsLog& log) {
    const Json metrics = evaluator_.Evaluate(validation_);
    log.Write(counter_.done(), metrics);
    Note(absl::StrCat("step ", counter_.done(), "  ", Summary(metrics)));
    Report(metrics, options_.spec->callbacks.after_evaluation);
    if (!options_.TracksBest()) return;
    const double value = MetricIn(metrics);
    if (best_step_ == 0 ||
        (options_.greater_is_better ? value > best_value_ : value < best_value_)) {
      best_step_ = counter_.done();
      best_value_ = value;
      best_folder_ = output_.CheckpointPath(best_step_);
    }
  }

  void Report(const Json& line, const std::function<Callbacks::Verdict(const Metrics&)>& callback) {
    Metrics metrics = MetricsIn(line);
    metrics["step"] = static_cast<double>(counter_.done());
    for (const auto& [name, value] : metrics) latest_[name] = value;
    if (!callback) return;
    stopped_ = AnyRank(callback(metrics) == Callbacks::kStop, "hearing the callbacks") || stopped_;
  }

  void Save(const MetricsLog& log) const {
    const std::string folder = output_.CheckpointPath(counter_.done());
    const Json state = Json::Object{{"step", counter_.done()},
                                    {"best_step", best_step_},
                                    {"best_value", best_value_},
                                    {"settings", settings_}};
    const auto save_model = [&](const std::string& into) {
      models::SaveModel(into, loaded_, job_.context().tokenizer);
    };
    WithContext("saving " + folder + " failed, and earlier checkpoints are kept", [&] {
      log.Sync();
      WriteCheckpoint(folder, {state, save_model, loaded_.model->Parameters(), stepper_.State()});
    });
    if (distributed::IsRankZero()) output_.AfterSave(counter_.done(), best_step_);
    distributed::Barrier("waiting for a checkpoint to be saved");
    if (const auto& callback = options_.spec->callbacks.after_checkpoint) callback(folder);
  }

  const Options& options_;
  const OutputFolder& output_;
  Job job_;
  Dataset data_;
  std::vector<Dataset> validation_;
  TrainingPlan plan_;
  models::LoadedModel loaded_;
  Stepper stepper_;
  Evaluator evaluator_;
  Json settings_;
  StepCounter counter_;
  const int64_t first_step_ = counter_.done() + 1;  // It compiles, and makes the state.
  Profile profile_;
  Metrics latest_;
  bool stopped_ = false;

  int64_t best_step_ = 0;  // Zero before the first evaluation, or if nothing tracks it.
  double best_value_ = 0;
  std::string best_folder_;
};

}  // namespace

Outcome Train(Options options) {
  OutputFolder output(options);
  const std::optional<Checkpoint> resume = output.FindResume();
  output.CheckMayWrite(resume);
  // Verifying a checkpoint may take one rank much longer than another.
  distributed::Barrier("looking for a checkpoint");
  CheckRanksAgree(Json::Object{{"the checkpoint to resume", resume ? resume->state() : Json()}});
  if (resume) AdoptSettings(*resume, options);
  CheckLayoutOfProgram(options);
  Loop loop(options, output, resume);
  const int64_t logged = distributed::IsRankZero() ? output.Begin(resume) : 0;
  output.CheckShared();
  return loop.Run(logged);
}

}  // namespace lockstep::trainer
