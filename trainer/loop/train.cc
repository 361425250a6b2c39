#include "trainer/loop/train.h"

#include <chrono>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "core/memory/accelerator.h"
#include "core/threads.h"
#include "distributed/host.h"
#include "distributed/launch/stop_signals.h"
#include "io/progress.h"
#include "kernels/cpu/isa.h"
#include "models/hf/sentence_files.h"
#include "ops/profile.h"
#include "ops/state/parameter.h"
#include "trainer/checkpoint/resume.h"
#include "trainer/checkpoint/state_hash.h"
#include "trainer/config/agreement.h"
#include "trainer/config/precision.h"
#include "trainer/config/program_flags.h"
#include "trainer/files/final_model.h"
#include "trainer/files/model_card.h"
#include "trainer/files/output_folder.h"
#include "trainer/loop/best_model.h"
#include "trainer/loop/evaluator.h"
#include "trainer/loop/learning.h"
#include "trainer/loop/metrics_log.h"
#include "trainer/loop/reference_scores.h"
#include "trainer/planner/memory_check.h"
#include "trainer/tasks/scoring/class_metrics.h"

namespace lockstep::trainer {
namespace {

bool Due(int64_t step, int64_t interval) { return interval > 0 && step % interval == 0; }

bool AnyRank(bool own, const std::string& what) {
  int64_t count = own;
  distributed::SumOverRanks({&count, 1}, what);
  return count > 0;
}

int64_t CountElements(const Tensors& weights) {
  int64_t count = 0;
  for (const Tensor& weight : weights) count += NumElements(WholeType(weight).shape).value();
  return count;
}

models::LoadedModel LoadIfItFits(Setup& setup, const Dataset& data,
                                 const std::vector<Dataset>& validation, const TrainingPlan& plan,
                                 bool resumes) {
  models::LoadedModel loaded = setup.OpenModel(resumes);
  CheckMemory(setup, Workload(setup, &data, validation));
  setup.LayOut(loaded, plan.FirstBatch(data));
  return loaded;
}

class TrainingLoop {
 public:
  // Reads and checks everything, and writes nothing to the output folder.
  TrainingLoop(const Options& options, const std::optional<Checkpoint>& resume)
      : options_(options),
        setup_(options),
        data_(setup_.PrepareTraining()),
        validation_(setup_.PrepareValidation()),
        plan_(setup_, data_),
        loaded_(LoadIfItFits(setup_, data_, validation_, plan_, resume.has_value())),
        stepper_(setup_, *loaded_.model, data_, plan_),
        evaluator_(setup_, loaded_),
        settings_(RunSettings(setup_, loaded_, data_, plan_, validation_)),
        counter_(options.loop.seed, resume ? resume->state()["step"].AsInt() : 0) {
    if (resume) CheckSettings(*resume, settings_);
    if (setup_.task().has_reference()) ScoreByReference(resume);
    if (resume) Restore(*resume);
    if (options.TracksBest()) CheckMetricName();
    Require(!options.execution.profile || plan_.steps > first_step_,
            "--profile leaves out the first step, so it needs at least two");
  }

  Outcome Run(const OutputFolder& output, int64_t logged) {
    const distributed::StopSignals signals(distributed::StopSignals::OnSecond::kDie);
    MetricsLog log(options_.output.output_dir, logged, distributed::IsRankZero());
    Announce();
    const Options& o = options_;
    Progress progress("step", plan_.steps, counter_.done());
    while (counter_.done() < plan_.steps && !stopped_) {
      Step(log, progress);
      const int64_t step = counter_.done();
      // Later epochs have the same rows, unless each drops some.
      if (step == plan_.sampler.StepsPerEpoch() && !o.data.dataloader_drop_last)
        learning_.RequireLabels(setup_.options().data);
      if (!validation_.empty() &&
          (step == plan_.steps || stopped_ || Due(step, plan_.eval_interval)))
        Evaluate(output, log);
      const bool interrupted = AnyRank(distributed::StopSignals::First() != 0, "ending a step") &&
                               step < plan_.steps && !stopped_;
      const bool keeps_best = step == best_.best().step && o.output.save_strategy != "no";
      if (Due(step, plan_.save_interval) || keeps_best || interrupted) Save(output, log);
      if (interrupted) {
        return {latest_, absl::StrCat("stopped by a signal after step ", step, " of ", plan_.steps,
                                      ", and saved ", output.CheckpointPath(step),
                                      "; go on with --resume_from_checkpoint=latest")};
      }
    }
    learning_.Check(setup_.options().data, o.optimizer, counter_.done(), stepper_.Updates());
    if (o.execution.profile) NoteLines(profile_.Report());
    Finish();
    return {latest_};
  }

  void Rehearse(const std::function<bool(const Rehearsed&)>& goes_on) {
    Require(counter_.done() < plan_.steps, "the checkpoint is at the run's end, step ", plan_.steps,
            ", so there is no step to verify");
    Progress progress("step", LastStep(), counter_.done());
    Rehearsed now{.step = counter_.done(), .weights = loaded_.SavedWeights()};
    while (goes_on(now) && now.step < LastStep()) {
      ++now.step;
      now.result =
          WithContext(absl::StrCat("step ", now.step), [&] { return stepper_.Step(counter_); });
      now.optimizer = stepper_.State();
      progress.Update(now.step);
    }
  }

 private:
  int64_t LastStep() const {
    if (!options_.verifies) return plan_.steps;
    return std::min(plan_.steps, first_step_ - 1 + options_.verify.verify_steps);
  }

  // Saves the model, and says how good it is.
  void Finish() {
    const OutputFlags& flags = options_.output;
    const Evaluation& best = best_.best();
    if (flags.load_best_model_at_end && best.step != counter_.done()) {
      Note(absl::StrCat("Loading the best model, from step ", best.step));
      Checkpoint(best_folder_).Load(loaded_.SavedWeights());
      evaluation_ = best;
      if (!best.metrics.is_null())
        Note(absl::StrCat("step ", best.step, "  ", Summary(best.metrics)));
    } else if (evaluation_.step == 0) {
      // A run that was resumed at its end has made none.
      evaluation_ = validation_.empty() ? Evaluation{counter_.done()} : EvaluateNow();
    }
    SaveFinalModel(flags.output_dir, options_.model, [&](const std::string& folder) {
      SaveModel(folder);
      if (!distributed::IsRankZero()) return;
      models::WriteSentenceFiles(folder, loaded_.config);
      WriteModelCard(folder, options_, setup_, loaded_, evaluation_);
    });
    NoteLines(evaluation_.report);
    if (const std::string earlier = JoinPath(flags.output_dir, kPredictionsFile);
        IsFile(earlier) && earlier != flags.output_file)
      Note(earlier + " is from an earlier model; give --do_predict to renew it");
    Note(absl::StrCat("Saved the ", loaded_.adapter ? "adapter" : "model", " in ",
                      flags.output_dir));
  }

  // While the model still has the weights that the run began with.
  void ScoreByReference(const std::optional<Checkpoint>& resume) {
    reference_.emplace(data_);
    if (resume) {
      const Tensor saved = reference_->ToTensor();
      resume->Load({saved});
      reference_->Restore(saved);
    }
    reference_->ComputeForSteps(evaluator_, plan_, counter_.done(), LastStep());
    if (options_.verifies) return;
    for (Dataset& set : validation_) ReferenceScores(set).ComputeAll(evaluator_);
  }

  void Restore(const Checkpoint& checkpoint) {
    Require(counter_.done() <= plan_.steps, checkpoint.folder(), " is already past this run's ",
            plan_.steps, " steps");
    checkpoint.Load(loaded_.SavedWeights());
    checkpoint.Load(stepper_.State());
    stepper_.SetGridExponent(checkpoint.state().Int("grid_exponent", 0));
    learning_.Restore(checkpoint.state()["learning"], stepper_.Updates());
    best_.Restore(checkpoint.state());
    stopped_ = best_.IsOutOfPatience();
    const int64_t best_step = best_.best().step;
    best_folder_ = best_step == counter_.done()
                       ? checkpoint.folder()
                       : absl::StrCat(checkpoint.folder(), "/../checkpoint-", best_step);
    Require(!options_.output.load_best_model_at_end || best_step == 0 || IsFolder(best_folder_),
            "the best model so far is in checkpoint-", best_step, ", which is not beside ",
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
    const std::string& name = options_.output.metric_for_best_model;
    if (!metrics::IsOfOneClass(name) || !loaded_.config.Has("id2label")) {
      if (!metrics.is_null()) best_.MetricIn(metrics);
      return;
    }
    // Two rows have few of the classes. A tag has a prefix before its class.
    const std::string wanted = name.substr(name.find('/') + 1);
    Require(std::ranges::any_of(
                loaded_.config["id2label"].AsObject(),
                [&](const auto& label) { return label.second.AsString().ends_with(wanted); }),
            "--metric_for_best_model: there is no class '", wanted, "'");
  }

  void Announce() const {
    if (plan_.packs) {
      Note(absl::StrCat("Packed ", data_.size(), " examples into ", plan_.packs->size(),
                        " sequences of up to ", setup_.context().max_length,
                        " tokens. The batch sizes count those sequences"));
    }
    const Accelerator* gpu = AcceleratorOf(CurrentDevice());
    std::string parameters =
        absl::StrCat(CountElements(loaded_.model->Parameters()), " parameters");
    if (loaded_.adapter)
      absl::StrAppend(&parameters, ", ", CountElements(loaded_.SavedWeights()), " in the adapter");
    Note(absl::StrFormat(
        "Training %s (%s) on %d examples for %d steps of %d, in %s mode and %s on %s%s",
        loaded_.config["architectures"].AsArray()[0].AsString(), parameters, data_.size(),
        plan_.steps, plan_.sampler.micro_batch_size * plan_.sampler.micro_batches,
        options_.execution.mode, PrecisionName(options_.precision),
        options_.layout.nproc > 1 ? absl::StrCat(options_.layout.nproc, " ranks of ") : "",
        gpu ? gpu->Model()
            : absl::StrCat(ThreadCount(), " ", kernels::cpu::CurrentIsa(), " threads")));
  }

  void Step(MetricsLog& log, Progress& progress) {
    const int64_t step = counter_.done() + 1;
    const auto start = std::chrono::steady_clock::now();
    const StepResult result = WithContext(absl::StrCat("step ", step), [&] {
      std::optional<ProfileScope> scope;
      if (options_.execution.profile && step > first_step_) scope.emplace(profile_);
      return stepper_.Step(counter_);
    });
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    const double speed = static_cast<double>(result.tokens) / seconds;
    learning_.Add(result);
    Json line = Json::Object{{"loss", result.loss},
                             {"grad_norm", result.grad_norm},
                             {"learning_rate", result.learning_rate},
                             {"step_s", seconds},
                             {"tokens_per_s", speed}};
    for (const auto& [name, mean] : result.means) line.Set(name, mean);
    if (result.loss_scale) {
      line.Set("loss_scale", *result.loss_scale);
      line.Set("skipped", result.skipped);
      if (result.skipped) {
        Note(absl::StrCat("step ", step, " is skipped: gradients overflowed at a loss scale of ",
                          *result.loss_scale));
      }
    }
    if (stepper_.GridExponent() > 0) line.Set("grid_exponent", stepper_.GridExponent());
    unlogged_ = line;
    const bool logs = Due(step, plan_.logging_interval) || step == plan_.steps;
    const std::string hash = logs ? LogStep(log) : "";
    progress.Update(step,
                    absl::StrFormat("loss %.4f  %.0f tokens/s%s%s", result.loss, speed,
                                    hash.empty() ? "" : "  weights ", hash),
                    logs);
    Report(log, line, options_.spec->callbacks.after_step);
  }

  // All ranks call it. Returns the hash of the weights, if it logs one.
  std::string LogStep(MetricsLog& log) {
    if (unlogged_.is_null()) return "";
    std::string hash;
    if (options_.output.log_weights_hash) {
      hash = JointHash(HashTensors(loaded_.SavedWeights()));
      unlogged_.Set("weights_hash", hash);
    }
    log.Write(counter_.done(), std::exchange(unlogged_, {}));
    return hash;
  }

  Evaluation EvaluateNow() {
    Json metrics = evaluator_.Evaluate(validation_);
    return {counter_.done(), std::move(metrics), evaluator_.report()};
  }

  void Evaluate(const OutputFolder& output, MetricsLog& log) {
    const int64_t step = counter_.done();
    evaluation_ = EvaluateNow();
    if (options_.TracksBest()) best_.Consider(evaluation_);
    if (best_.best().step == step) best_folder_ = output.CheckpointPath(step);
    const bool stops_early = best_.IsOutOfPatience() && step < plan_.steps;
    if (stops_early) LogStep(log);
    log.Write(step, evaluation_.metrics);
    Note(absl::StrCat("step ", step, "  ", Summary(evaluation_.metrics)));
    Report(log, evaluation_.metrics, options_.spec->callbacks.after_evaluation);
    if (!stops_early) return;
    stopped_ = true;
    Note(absl::StrCat(
        "Stopping early: ", options_.output.metric_for_best_model, " was best at step ",
        best_.best().step,
        options_.output.load_best_model_at_end
            ? ""
            : ". The last step's model is saved, as there is no --load_best_model_at_end"));
  }

  void Report(MetricsLog& log, const Json& line,
              const std::function<Callbacks::Verdict(const Metrics&)>& callback) {
    Metrics metrics = MetricsIn(line);
    metrics["step"] = static_cast<double>(counter_.done());
    for (const auto& [name, value] : metrics) latest_[name] = value;
    if (!callback) return;
    stopped_ = AnyRank(callback(metrics) == Callbacks::kStop, "hearing the callbacks") || stopped_;
    if (stopped_) LogStep(log);
  }

  void SaveModel(const std::string& folder) const {
    models::SaveModel(folder, loaded_, setup_.context().tokenizer);
  }

  void Save(const OutputFolder& output, const MetricsLog& log) const {
    const std::string folder = output.CheckpointPath(counter_.done());
    Json state = Json::Object{{"step", counter_.done()},
                              {"grid_exponent", stepper_.GridExponent()},
                              {"learning", learning_.ToJson()},
                              {kReadingKey, static_cast<int>(options_.data.reading)},
                              {"settings", settings_}};
    best_.Save(state);
    CheckpointContents contents{state, std::bind_front(&TrainingLoop::SaveModel, this),
                                loaded_.SavedWeights(), stepper_.State()};
    if (reference_) contents.optimizer.push_back(reference_->ToTensor());
    if (loaded_.adapter) {
      contents.weights_file = models::kAdapterWeightsFile;
      contents.key_prefix = models::kAdapterKeyPrefix;
    }
    WithContext("saving " + folder + " failed, and earlier checkpoints are kept", [&] {
      log.Sync();
      WriteCheckpoint(folder, contents);
    });
    if (distributed::IsRankZero()) output.AfterSave(counter_.done(), best_.best().step);
    distributed::Barrier("waiting for a checkpoint to be saved");
    if (const auto& callback = options_.spec->callbacks.after_checkpoint) callback(folder);
  }

  const Options& options_;
  Setup setup_;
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
  Learning learning_;
  std::optional<ReferenceScores> reference_;  // Of the training data.
  Metrics latest_;
  Json unlogged_;  // The latest step's line, in case a callback makes that step the last.
  bool stopped_ = false;
  Evaluation evaluation_;  // The latest, and at the end that of the saved model.
  BestModel best_{options_.output};
  std::string best_folder_;
};

}  // namespace

void AdoptResume(const std::optional<Checkpoint>& resume, Options& options) {
  // Verifying a checkpoint may take one rank much longer than another.
  distributed::Barrier("looking for a checkpoint");
  CheckRanksAgree(Json::Object{{"the checkpoint to resume", resume ? resume->state() : Json()}});
  if (resume) AdoptSettings(*resume, options);
  CheckLayoutOfProgram(options);
}

Outcome Train(Options options) {
  OutputFolder output(options);
  const std::optional<Checkpoint> resume = output.FindResume();
  output.CheckMayWrite(resume);
  AdoptResume(resume, options);
  TrainingLoop loop(options, resume);
  const int64_t logged = distributed::IsRankZero() ? output.Begin(resume) : 0;
  output.CheckShared();
  return loop.Run(output, logged);
}

void Rehearse(const Options& options, const std::optional<Checkpoint>& resume,
              const std::function<bool(const Rehearsed&)>& goes_on) {
  TrainingLoop(options, resume).Rehearse(goes_on);
}

}  // namespace lockstep::trainer
