#include "trainer/commands/compile.h"

#include <numeric>

#include "io/notes_once.h"
#include "io/progress.h"
#include "nn/adapter.h"
#include "ops/state/parameter.h"
#include "serving/folder.h"
#include "static/lowering.h"
#include "trainer/commands/quantization_report.h"
#include "trainer/config/program_flags.h"
#include "trainer/config/saved_flags.h"
#include "trainer/config/settings.h"
#include "trainer/files/final_model.h"
#include "trainer/loop/inference.h"
#include "trainer/loop/writer.h"
#include "trainer/planner/dry_run_rank.h"
#include "trainer/setup/frozen_weights.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

using models::Head;

class Compiler {
 public:
  explicit Compiler(const Options& options)
      : writer_(options.output.output_dir, options.output.overwrite_output_dir, ModelFileNames()),
        flags_(DefaultFlags(options)),
        setup_(options),
        loaded_(setup_.OpenModel()) {
    // The model's folder may have brought these.
    Require(o_.output.quantize.empty() || !(o_.adapter.load_in_4bit || o_.adapter.load_in_8bit),
            "--quantize would round again what --load_in_", o_.adapter.load_in_4bit ? 4 : 8,
            "bit has rounded; `lockstep export` merges an adapter into its whole base");
    Require(o_.output.quantize.empty() || !setup_.family().has_experts,
            "--quantize has no kernel for experts, which are most of this model; --load_in_8bit "
            "and --load_in_4bit hold them in fewer bits");
  }

  int64_t ModelBytes() const {
    int64_t bytes = 0;
    for (const Tensor& weight : loaded_.model->Parameters()) bytes += weight.type().bytes();
    return bytes;
  }

  void ForInference() {
    HoldFrozenWeights(setup_, loaded_);
    const models::Network& model = *loaded_.model;
    AddEvaluation(model, true);
    AddForward("forward", model, PaddedInputs());
    if (setup_.task().head() == Head::kClassifier && !setup_.context().pads_rows)
      AddForward("classify", model, SampleInputs());
    Json description = DescribeModel();
    if (setup_.task().head() == Head::kClassifier) {
      Json::Array labels;
      for (const auto& [id, name] : loaded_.config["id2label"].AsObject()) labels.push_back(name);
      description.Set("labels", o_.data.task == "classification" ? labels : Json::Array());
      if (loaded_.config["problem_type"] == Json(models::kMultiLabelProblem))
        description.Set("multi_label", true);
    }
    if (!o_.output.quantize.empty()) {
      Require(
          has_blocks_,
          "--quantize has no effect on this model, whose matrices all have a side of less than 64");
      description.Set("quantize", o_.output.quantize);
    }
    if (!o_.data.source_prefix.empty()) description.Set("source_prefix", o_.data.source_prefix);
    if (!SavedFlag(loaded_.config, "text_pair_column").empty())
      description.Set("takes_pairs", true);
    Finish(Json::Object{{"kind", "inference"}, {"model", description}}, loaded_.config);
  }

  void ForTraining() {
    const Workload workload = Workload::Of(setup_);
    const distributed::MeshOptions mesh = o_.Mesh();
    const auto sharding =
        static_cast<int>(mesh.sharding_degree > 0 ? mesh.sharding_degree : o_.DataRanks());
    // Replicas run the same programs.
    const int distinct = static_cast<int>(o_.StageRanks()) * mesh.pipeline_degree *
                         std::lcm(o_.layout.sharding_stage > 0 ? sharding : 1, mesh.expert_degree);
    Json stages = Json::Object();
    Json held;
    Progress progress("Compiling rank", distinct);
    for (int rank = 0; rank < distinct; ++rank) {
      DryRunRank dry_run(setup_, workload, rank);
      Add("train", 0, ProgramOf(o_, dry_run.work(), dry_run.TrainingFeed().types));
      AddEvaluation(*dry_run.loaded().model, setup_.task().head() == Head::kSeq2Seq);
      progress.Update(rank + 1);
      held = HeldDTypes(*dry_run.loaded().model);
      if (rank > 0 || mesh.pipeline_degree == 1) continue;
      for (const Tensor& weight : dry_run.loaded().model->Parameters()) {
        const std::vector<int>& own = ParameterOf(weight).placement.stages;
        stages.Set(weight.name(), Json::Array(own.begin(), own.end()));
      }
    }
    for (int rank = distinct; rank < o_.layout.nproc; ++rank) writer_.RepeatRank(rank % distinct);
    if (!o_.model.model_name_or_path.empty()) SaveStartingWeights();
    Json description = DescribeModel();
    description.Set("structure", StructureOf(loaded_));
    Finish(Json::Object{{"kind", "training"},
                        {"model", description},
                        {"mesh", Json::Object{{"ranks", o_.layout.nproc},
                                              {"sharding", sharding},
                                              {"pipeline", mesh.pipeline_degree},
                                              {"context", mesh.context_degree},
                                              {"tensor", mesh.tensor_degree}}},
                        {"micro_batches", o_.MicroBatches()},
                        {"stages", stages},
                        {kHeldKey, held}},
           setup_.context().config);
  }

 private:
  // A new head and a new adapter are left to the run, whose seed they follow.
  void SaveStartingWeights() const {
    std::set<std::string> left_out(loaded_.fresh.begin(), loaded_.fresh.end());
    for (const Tensor& weight : nn::AdapterWeights(*loaded_.model)) left_out.insert(weight.name());
    Tensors weights = loaded_.model->Parameters();
    std::erase_if(weights, [&](const Tensor& weight) { return left_out.contains(weight.name()); });
    models::SaveTensors(JoinPath(writer_.staging(), models::kWeightsFile), weights);
    if (!loaded_.adapter || loaded_.adapter->fingerprint.empty()) return;
    models::SaveTensors(JoinPath(writer_.staging(), models::kAdapterWeightsFile),
                        loaded_.adapter->weights, models::Saved::kAsHeld,
                        models::kAdapterKeyPrefix);
    WriteFile(JoinPath(writer_.staging(), models::kAdapterConfigFile),
              models::AdapterConfigText(*loaded_.adapter));
  }

  InputTypes SampleInputs() const { return setup_.CollateSample({Example()}).feed.types; }

  // The function that users call takes [batch, length].
  InputTypes PaddedInputs() {
    const auto padding = setup_.Padding();
    return SampleInputs();
  }

  ir::Traced Lowered(Work work, const InputTypes& inputs, int variant = 0) const {
    work.vocabulary = setup_.context().limits.vocabulary;
    return ProgramOf(o_, work, inputs, variant);
  }

  void AddForward(const std::string& name, const models::Network& model, InputTypes inputs) {
    std::erase_if(inputs, [&](const auto& input) {
      return o_.spec->targets.contains(input.first) || input.first == "label_positions";
    });
    Work work = ForwardWork(model);
    work.name = name;
    ir::Traced forward = Lowered(std::move(work), inputs);
    ir::DropNeedlessInputs(forward.program);
    Add(name, 0, std::move(forward));
  }

  // A training program finds its weights when it runs, and stores only its constants.
  void Add(const std::string& name, int variant, ir::Traced traced) {
    if (o_.command == kTrain) ir::NameConstants(traced);
    for (const ir::Value& value : traced.program.values) {
      if (value.source == ir::Source::kState &&
          (o_.command == kInference || value.kind == StateKind::kConstant))
        writer_.AddTensor(value.name, traced.state.at(value.name));
    }
    const std::vector<ir::ValueId> roots = traced.program.Roots();
    for (const ir::Instruction& instruction : traced.program.instructions) {
      has_blocks_ = has_blocks_ || instruction.op->name.starts_with("block_");
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        if (instruction.inputs[i] == ir::kAbsent || !instruction.op->Writes(i)) continue;
        const ir::Value& value = traced.program.values[roots[instruction.inputs[i]]];
        Require(value.source != ir::Source::kState || value.kind != StateKind::kConstant, "'",
                instruction.module,
                "' writes a tensor that is no parameter, which a stored program cannot keep; make "
                "it a frozen one");
      }
    }
    writer_.AddFunction(name, variant, traced.program);
  }

  void AddEvaluation(const models::Network& model, bool with_generation) {
    Add("eval", 0, Lowered(EvalWork(setup_.task(), model), SampleInputs()));
    const Head head = setup_.task().head();
    if (!with_generation || (head != Head::kCausalLm && head != Head::kSeq2Seq)) return;
    const bool has_source = head == Head::kSeq2Seq;
    pages_ = PagesOf(o_, model);
    const Work step = GenerateWork(model, pages_.has_value());
    if (pages_) {
      Add(step.name, 0, Lowered(step, PagedStepInputs(*pages_, has_source, /*is_first=*/true)));
      if (has_source)
        Add(step.name, 1, Lowered(step, PagedStepInputs(*pages_, true, /*is_first=*/false), 1));
      return;
    }
    // The first step has no cache, and later ones take what it gives.
    InputTypes inputs = CopiedStepInputs(has_source);
    ir::Traced first = Lowered(step, inputs);
    for (const auto& [name, id] : first.program.outputs) {
      if (const auto lengths = CacheLengths(name); !lengths.empty())
        inputs[name] = WithNamedLengths(first.program.values[id].type, lengths);
    }
    Add(step.name, 0, std::move(first));
    Add(step.name, 1, Lowered(step, inputs, 1));
  }

  Json DescribeModel() const {
    Json model = Json::Object{{"type", setup_.family().type},
                              {"task", o_.data.task},
                              {"limits", setup_.context().limits.ToJson()},
                              {"max_length", setup_.context().max_length}};
    if (pages_) model.Set(kPagesKey, pages_->ToJson());
    return model;
  }

  void Finish(Json manifest, const Json& config) {
    const models::LoadedModel beside{.config = config,
                                     .generation_config = loaded_.generation_config};
    for (const auto& [name, contents] :
         models::FilesBesideWeights(beside, setup_.context().tokenizer))
      WriteFile(JoinPath(writer_.staging(), name), contents);
    manifest.Set(kReadingKey, static_cast<int>(o_.data.reading));
    manifest.Set(kUnpaddedKey, !setup_.context().pads_rows);
    manifest.Set("flags", flags_);
    manifest.Set("fixed", FixedFlags(o_));
    writer_.Commit(std::move(manifest));
    Note("Saved the program in " + o_.output.output_dir);
  }

  ProgramWriter writer_;
  Json flags_;
  Setup setup_;
  const Options& o_ = setup_.options();
  models::LoadedModel loaded_;
  std::optional<PageShape> pages_;
  bool has_blocks_ = false;  // Some weight is quantized.
};

}  // namespace

void WriteProgram(const Options& options, std::ostream& out) {
  Require(!options.output.output_dir.empty(), "compiling needs --output_dir");
  Require(options.execution.mode == "static", "--mode=eager has no program to compile");
  const NotesOnce once;  // Judging --quantize sets up the model twice more.
  Compiler compiler(options);
  if (options.command != kInference) return compiler.ForTraining();
  // First, so that a bad validation file leaves an earlier program as it is.
  const Json before = MetricsOf(options);
  const int64_t model_bytes = compiler.ModelBytes();
  compiler.ForInference();
  if (!options.output.quantize.empty()) ReportQuantization(options, model_bytes, before, out);
}

}  // namespace lockstep::trainer
