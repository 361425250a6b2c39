#include "trainer/compile.h"

#include "io/progress.h"
#include "ops/storage.h"
#include "runtime/folder.h"
#include "static/lowering.h"
#include "trainer/inference.h"
#include "trainer/program_flags.h"
#include "trainer/rehearsed_rank.h"
#include "trainer/settings.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

using models::Head;

class Compiler {
 public:
  explicit Compiler(const Options& options)
      : writer_(options.output_dir, options.overwrite_output_dir),
        flags_(DefaultFlags(options)),
        job_(options),
        loaded_(job_.OpenModel()) {}

  void ForInference() {
    const models::Model& model = *loaded_.model;
    AddEvaluation(model, true);
    InputTypes inputs = SampleInputs();
    std::erase_if(inputs, [&](const auto& input) {
      return o_.spec->targets.contains(input.first) || input.first == "label_positions";
    });
    ir::Traced forward = ProgramOf(o_, ForwardWork(model), inputs);
    ir::DropNeedlessInputs(forward.program);
    Add("forward", 0, std::move(forward));
    Json description = DescribeModel();
    if (job_.task().head() == Head::kClassifier) {
      Json::Array labels;
      for (const auto& [id, name] : loaded_.config["id2label"].AsObject()) labels.push_back(name);
      description.Set("labels", o_.task == "regression" ? Json::Array() : labels);
    }
    Finish(Json::Object{{"kind", "inference"}, {"model", description}}, loaded_.config);
  }

  void ForTraining() {
    const Workload workload = Workload::Of(job_);
    const distributed::MeshOptions mesh = o_.Mesh();
    const auto sharding =
        static_cast<int>(mesh.sharding_degree > 0 ? mesh.sharding_degree : o_.DataRanks());
    // Replicas run the same programs.
    const int distinct =
        mesh.tensor_degree * mesh.pipeline_degree * (o_.sharding_stage > 0 ? sharding : 1);
    Json stages = Json::Object();
    Progress progress("Compiling rank", distinct);
    for (int rank = 0; rank < distinct; ++rank) {
      RehearsedRank rehearsed(job_, workload, rank);
      Add("train", 0, ProgramOf(o_, rehearsed.work(), rehearsed.TrainingFeed().types));
      AddEvaluation(*rehearsed.loaded().model, job_.task().head() == Head::kSeq2Seq);
      progress.Update(rank + 1);
      if (rank > 0 || mesh.pipeline_degree == 1) continue;
      for (const Tensor& weight : rehearsed.loaded().model->Parameters()) {
        const std::vector<int>& own = StorageOf(weight).placement.stages;
        stages.Set(weight.name(), Json::Array(own.begin(), own.end()));
      }
    }
    for (int rank = distinct; rank < o_.nproc; ++rank) writer_.RepeatRank(rank % distinct);
    if (!o_.model_name_or_path.empty()) {
      // A new head is left to the run, whose seed it follows.
      Tensors weights = loaded_.model->Parameters();
      std::erase_if(weights, [&](const Tensor& weight) {
        return std::ranges::count(loaded_.fresh, weight.name()) != 0;
      });
      models::SaveTensors(JoinPath(writer_.staging(), models::kWeightsFile), weights);
    }
    Json description = DescribeModel();
    description.Set("structure", StructureOf(loaded_.config));
    Finish(Json::Object{{"kind", "training"},
                        {"model", description},
                        {"mesh", Json::Object{{"ranks", o_.nproc},
                                              {"sharding", sharding},
                                              {"pipeline", mesh.pipeline_degree},
                                              {"tensor", mesh.tensor_degree}}},
                        {"micro_batches", o_.MicroBatches()},
                        {"stages", stages}},
           job_.context().config);
  }

 private:
  InputTypes SampleInputs() const { return job_.CollateSample({Example()}).feed.types; }

  // A training program finds its weights when it runs, and stores only its constants.
  void Add(const std::string& name, int variant, ir::Traced traced) {
    if (o_.command == kTrain) ir::NameConstants(traced);
    for (const ir::Value& value : traced.program.values) {
      if (value.source == ir::Source::kState &&
          (o_.command == kExport || value.kind == StateKind::kConstant))
        writer_.AddTensor(value.name, traced.state.at(value.name));
    }
    const std::vector<ir::ValueId> roots = traced.program.Roots();
    for (const ir::Instruction& instruction : traced.program.instructions) {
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

  void AddEvaluation(const models::Model& model, bool with_generation) {
    Add("eval", 0, ProgramOf(o_, EvalWork(job_.task(), model), SampleInputs()));
    const Head head = job_.task().head();
    if (!with_generation || (head != Head::kCausalLm && head != Head::kSeq2Seq)) return;
    Feed feed;
    if (head == Head::kSeq2Seq) feed.AddEncoderInputs({{0}}, nullptr);
    feed.AddPadded("decoder_input_ids", {{0}}, 1, 0, "fresh");
    // The first step has no cache, and later ones take what it gives.
    ir::Traced first = ProgramOf(o_, GenerateWork(model), feed.types);
    for (const auto& [name, id] : first.program.outputs) {
      if (const auto lengths = Generator::CacheLengths(name); !lengths.empty())
        feed.types[name] = WithNamedLengths(first.program.values[id].type, lengths);
    }
    Add("generate", 0, std::move(first));
    Add("generate", 1, ProgramOf(o_, GenerateWork(model), feed.types, 1));
  }

  Json DescribeModel() const {
    return Json::Object{{"type", job_.family().type},
                        {"task", o_.task},
                        {"limits", job_.context().limits.ToJson()},
                        {"max_length", job_.context().max_length}};
  }

  void Finish(Json manifest, const Json& config) {
    const models::LoadedModel beside{.config = config,
                                     .generation_config = loaded_.generation_config};
    for (const auto& [name, contents] :
         models::FilesBesideWeights(beside, job_.context().tokenizer))
      WriteFile(JoinPath(writer_.staging(), name), contents);
    manifest.Set("flags", flags_);
    manifest.Set("fixed", FixedFlags(o_));
    writer_.Commit(std::move(manifest));
    Note("Saved the program in " + o_.output_dir);
  }

  ProgramWriter writer_;
  Json flags_;
  Job job_;
  const Options& o_ = job_.options();
  models::LoadedModel loaded_;
};

}  // namespace

void WriteProgram(const Options& options) {
  Require(!options.output_dir.empty(), "compiling needs --output_dir");
  Require(options.mode == "static", "--mode=eager has no program to compile");
  Compiler compiler(options);
  options.command == kExport ? compiler.ForInference() : compiler.ForTraining();
}

}  // namespace lockstep::trainer
