#include "trainer/commands/commands.h"

#include <algorithm>
#include <sstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/device.h"
#include "core/memory/accelerator.h"
#include "core/scoped.h"
#include "core/status.h"
#include "core/text.h"
#include "core/version.h"
#include "distributed/communicator.h"
#include "distributed/health/board.h"
#include "distributed/health/waiting.h"
#include "distributed/host.h"
#include "distributed/launch/launch.h"
#include "distributed/mpi_world.h"
#include "io/progress.h"
#include "trainer/commands/chat.h"
#include "trainer/commands/compile.h"
#include "trainer/commands/export.h"
#include "trainer/commands/inspect.h"
#include "trainer/commands/plan.h"
#include "trainer/commands/predict.h"
#include "trainer/commands/quantization_report.h"
#include "trainer/commands/terminal.h"
#include "trainer/commands/tokenize.h"
#include "trainer/config/agreement.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/config/precision.h"
#include "trainer/config/program_flags.h"
#include "trainer/files/output_files.h"
#include "trainer/loop/evaluator.h"
#include "trainer/loop/metrics_log.h"
#include "trainer/loop/trace_file.h"
#include "trainer/loop/train.h"
#include "trainer/loop/writer.h"
#include "trainer/setup/families.h"
#include "trainer/setup/unknown_tokens.h"
#include "trainer/tasks/token_rows.h"
#include "trainer/verify/verify.h"
#include "trainer/verify/verify_flags.h"

namespace lockstep::trainer {
namespace {

Metrics Eval(const Options& options, std::ostream& out) {
  Setup setup(options);
  const std::vector<Dataset> data = setup.PrepareValidation();
  const models::LoadedModel loaded = setup.LoadModel();
  Evaluator evaluator(setup, loaded);
  const Json metrics = evaluator.Evaluate(data);
  NoteLines(evaluator.report());
  out << Printable(metrics.ToString()) << '\n';
  return MetricsIn(metrics);
}

void Generate(const Options& options, std::ostream& out) {
  Setup setup(options);
  const Tokenizer& tokenizer = setup.context().RequireTokenizer();
  // An encoder-decoder model answers the prompt, and any other continues it.
  const bool answers = setup.task().head() == models::Head::kSeq2Seq;
  Require(answers || setup.task().head() == models::Head::kCausalLm,
          "this model does not generate text");
  if (!answers) RefuseFlags(options, {"source_prefix"}, "on a model that has no encoder");
  const std::string prompt = setup.options().data.source_prefix + options.generation.prompt;
  UnknownTokens unknown(setup.context().tokenizer);
  const Ids encoded = WithContext("the prompt", [&] { return tokenizer.Encode(prompt); });
  unknown.AddInput(encoded);
  ReportUnknownTokens("the prompt", unknown.Counts());
  if (!answers && setup.context().HasChatTemplate()) {
    Note(
        "`generate` continues the prompt as plain text. This model has a chat template: to have it "
        "answer, use `lockstep chat`");
  }
  const models::LoadedModel loaded = setup.LoadModel();
  // The prompt is printed with the first piece, so not at all if it is refused.
  std::string lead = answers ? "" : options.generation.prompt;
  const Ids ids = tokenizer.Assemble(encoded, {}).ids;
  Writer writer(setup, loaded);
  writer.Stream(writer.RequestFor(ids, options.generation.max_new_tokens), answers ? Ids() : ids,
                [&](std::string_view piece) {
                  StreamText(absl::StrCat(std::exchange(lead, ""), piece), out);
                });
  StreamText(lead + "\n", out);
}

struct CommandInfo {
  std::string_view name;
  Command command;
  int flags;
  std::string_view summary;
};

constexpr CommandInfo kCommands[] = {
    {"train", kTrain, kTrain,
     "Trains or fine-tunes a model, and evaluates it if given a validation file"},
    {"eval", kEval, kEval, "Prints the metrics for --validation_file as one JSON line"},
    {"predict", kPredict, kPredict,
     "Answers each row of --test_file or standard input, or --prompt"},
    {"generate", kGenerate, kGenerate, "Continues --prompt"},
    {"chat", kChat, kChat,
     "Answers each line of standard input, through the model's chat template"},
    {"tokenize", kTokenize, kTokenize, "Prints each example as `train` would see it"},
    {"compile", kCompile, kCompile | kInference | kTrain,
     "Writes a program for inference or training, to run with --program"},
    {"export", kExport, kExport,
     "Writes a model as a Hugging Face folder or a GGUF file, with its adapter merged"},
    {"plan", kPlan, kPlan | kTrain, "Predicts the memory, traffic and idle time of `train`"},
    {"verify", kTrain, kVerify | kTrain,
     "Checks a few steps of `train` against one eager process, and names what differs"},
    {"inspect", kInspect, kInspect, "Prints a program, or the tensors of a checkpoint or a model"},
};

std::string Usage() {
  std::string usage = "Usage: lockstep COMMAND [--flag=value ...]\n\n";
  for (const CommandInfo& info : kCommands)
    absl::StrAppendFormat(&usage, "  %-9s %s\n", info.name, info.summary);
  return usage +
         "\n`lockstep COMMAND --help` lists a command's flags, and `lockstep --version` the "
         "version.\n";
}

bool IsHelp(const std::string& argument) { return argument == "--help" || argument == "-h"; }

// Its folder may come with no flag, or under the one that other commands take it by.
std::vector<std::string> WithPathFlag(std::vector<std::string> flags) {
  for (size_t i = 0; i < flags.size(); ++i) {
    const bool is_value =
        i > 0 && flags[i - 1].find('=') == std::string::npos && flags[i - 1].starts_with("--");
    if (!is_value && !flags[i].starts_with("--")) flags[i] = "--path=" + flags[i];
    for (const std::string_view name : {"--program", "--model_name_or_path"}) {
      if (flags[i] == name || flags[i].starts_with(absl::StrCat(name, "=")))
        flags[i].replace(0, name.size(), "--path");
    }
  }
  Require(std::ranges::count_if(
              flags, [](const std::string& flag) { return flag.starts_with("--path"); }) <= 1,
          "inspect one thing at a time");
  return flags;
}

Device DeviceOf(const Options& options) {
  return options.execution.device == "cuda" ? Device::kCuda : Device::kCpu;
}

void UseDeviceOf(const Options& options) {
  WithContext("--device=" + options.execution.device, [&] { UseDevice(DeviceOf(options)); });
}

// If a flag is refused, the message also has what else would be, so that one edit mends the line.
Options ReadFlags(const CommandInfo& info, const std::vector<std::string>& flags,
                  const TrainerSpec& spec, const distributed::Communicator* world) {
  Faults faults;
  Options options =
      ParseFlags(info.flags, info.command == kInspect ? WithPathFlag(flags) : flags, faults);
  options.command = info.command;
  options.verifies = (info.flags & kVerify) != 0;
  options.spec = &spec;
  if (!faults.empty() && (info.command & kRunning) != 0 && options.model.program.empty()) {
    if (world != nullptr) options.layout.nproc = world->size();
    faults.Try([&] { AdoptSpec(options); });
    faults.Try([&] { SettleFlags(options); });
    faults.Try([&] { UseDeviceOf(options); });
  }
  faults.Throw();
  return options;
}

// `plan` and `compile` run in one process, whatever the layout.
void CompileOrPlan(Command command, Options options, std::ostream& out) {
  options.command = options.compile.for_ == "inference" ? kInference : kTrain;
  options.is_dry_run = true;
  if (command == kCompile) {
    Require(!options.compile.for_.empty(), "give --for=inference or --for=training");
    RefuseFlags(options, {"program", "do_predict"}, "on `compile`");
    if (options.command == kInference)
      RefuseFlags(options, {"context_parallel_degree"}, "with --for=inference");
    const int taken = options.command | kCompile | (JudgesQuantization(options) ? kEval : 0);
    for (const std::string& name : options.given) {
      Require(TakesFlag(taken, name), "--", name,
              " has no effect with --for=", options.compile.for_,
              options.command == kInference && TakesFlag(kEval, name)
                  ? "; it serves to judge --quantize on a --validation_file"
                  : "; remove it");
    }
  }
  AdoptSpec(options);
  AdoptProgram(options);
  const Options given = options;
  SettleFlags(options);
  CheckLayoutOfProgram(options);
  CheckOutputFiles(options, command == kCompile);
  NoteOverruledCastFlag(options);
  UseDevice(Device::kCpu);
  const ScopedValue target(DryRunDevice(), DeviceOf(options));
  command == kPlan ? Plan(options, given, out) : WriteProgram(options, out);
}

Outcome RunOnRanks(Options options, distributed::Communicator* world, std::ostream& out) {
  AdoptSpec(options);
  AdoptProgram(options);
  if (world) {
    Require(!options.Given("nproc") || options.layout.nproc == world->size(),
            "--nproc=", options.layout.nproc, options.stored ? ", or the program's," : "",
            " contradicts the launcher, which started ", world->size(), " ranks");
    options.layout.nproc = world->size();
  }
  if (world && world->size() > 1) {
    const distributed::Mesh unarranged(world, {.timeout_seconds = options.layout.ddp_timeout});
    CheckRanksStartAlike(options);
  }
  SettleFlags(options);
  if (options.verifies) KeepOnlyTraining(options);
  if (world && !distributed::Board::OfRank())
    RefuseFlags(options, {"max_restarts"},
                "under mpirun or srun; have the scheduler repeat the command with "
                "--resume_from_checkpoint=latest");
  if (!world && (options.layout.nproc > 1 || options.layout.max_restarts > 0)) {
    Require(options.layout.nproc <= 1024,
            "--nproc starts at most 1024 ranks on one host; use mpirun or srun");
    PassOnTerminal();
    // Only a pipeline's ranks must load all of CUDA's kernels first: see kernels/cuda/runtime.cc.
    if (options.layout.pipeline_parallel_degree == 1) setenv("CUDA_MODULE_LOADING", "LAZY", 0);
    distributed::LaunchRanks(static_cast<int>(options.layout.nproc),
                             static_cast<int>(options.layout.max_restarts));
  }
  std::ranges::for_each(options.notes, Note);
  UseDeviceOf(options);
  AllowTf32(options.precision.tf32);
  if (options.verifies) {
    Verify(std::move(options), world, out);
    return {};
  }
  const distributed::Mesh mesh(world, options.Mesh());
  CheckOutputFiles(options);
  NoteOverruledCastFlag(options);
  TraceFile trace(options.execution.trace_file);
  Outcome outcome;
  if (options.command == kTrain) outcome = Train(options);
  if (options.output.do_predict && outcome.interruption.empty()) PredictAfter(options, out);
  if (options.command == kEval) outcome.metrics = Eval(options, out);
  if (options.command == kPredict) Predict(options, out);
  if (options.command == kGenerate) Generate(options, out);
  if (options.command == kChat) Chat(options, out);
  if (outcome.interruption.empty()) RememberOutputFile(options);
  distributed::Barrier("finishing");
  trace.Finish();
  return outcome;
}

Outcome Run(const std::vector<std::string>& arguments, const TrainerSpec& spec,
            distributed::Communicator* world, std::ostream& out) {
  Require(!arguments.empty(), "give a command",
          absl::StrReplaceAll("\n" + Usage().substr(0, Usage().size() - 1), {{"\n", "\n  "}}));
  if (IsHelp(arguments[0]) || arguments[0] == "help") {
    out << Usage();
    return {};
  }
  if (arguments[0] == "--version") {
    out << "lockstep " << kVersion << '\n';
    return {};
  }
  const auto* info = std::ranges::find(kCommands, arguments[0], &CommandInfo::name);
  if (info == std::end(kCommands)) {
    std::vector<std::string> names;
    for (const CommandInfo& known : kCommands) names.emplace_back(known.name);
    Fail("unknown command '", arguments[0], "' (`lockstep --help` lists them)",
         DidYouMean(arguments[0], names));
  }
  if (std::ranges::any_of(arguments, IsHelp)) {
    out << "lockstep " << info->name << ": " << info->summary << ".\n" << FlagHelp(info->flags);
    return {};
  }
  const std::vector<std::string> flags(arguments.begin() + 1, arguments.end());
  Options options = ReadFlags(*info, flags, spec, world);
  // Ranks tell them once they are launched.
  if ((info->command & kRunning) == 0) std::ranges::for_each(options.notes, Note);
  Require((info->command & (kChat | kTokenize)) == 0 || world == nullptr || world->size() == 1, "`",
          info->name, "` is one process; start it without a launcher");
  if (info->command == kTokenize) {
    Tokenize(std::move(options), out);
    return {};
  }
  if ((info->command & (kCompile | kPlan | kInspect | kExport)) == 0)
    return RunOnRanks(std::move(options), world, out);
  Require(world == nullptr || world->size() == 1, "`", info->name,
          "` is one process, whatever the layout; start it without a launcher");
  if (info->command == kInspect) {
    Inspect(options, out);
  } else if (info->command == kExport) {
    Export(options);
  } else {
    CompileOrPlan(info->command, std::move(options), out);
  }
  return {};
}

}  // namespace

absl::StatusOr<Metrics> RunCommand(const std::vector<std::string>& arguments, std::ostream& out,
                                   const TrainerSpec& spec) {
  // MPI starts before a bad flag is told, so that one rank tells it. Its start needs the timeout.
  CatchErrors([&] {
    const std::vector flags(arguments.begin() + !arguments.empty(), arguments.end());
    Faults unheard;
    distributed::SetTimeout(
        ParseFlags(kTrain | kEval | kPredict | kGenerate, flags, unheard).layout.ddp_timeout);
  }).IgnoreError();
  const absl::StatusOr<Outcome> outcome = CatchErrors([&] {
    distributed::Communicator* world = distributed::MpiWorld();
    const bool speaks = world == nullptr || world->rank() == 0;
    if (!speaks) SilenceProgress();
    std::ostringstream unheard;
    Outcome ended = Run(arguments, spec, world, speaks ? out : unheard);
    Require(out.flush().good(), "cannot write to standard output");
    return ended;
  });
  if (!outcome.ok()) return outcome.status();
  if (!outcome->interruption.empty()) return absl::CancelledError(outcome->interruption);
  return outcome->metrics;
}

}  // namespace lockstep::trainer
