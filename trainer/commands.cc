#include "trainer/commands.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "absl/strings/str_format.h"
#include "core/device.h"
#include "core/status.h"
#include "core/text.h"
#include "distributed/board.h"
#include "distributed/communicator.h"
#include "distributed/host.h"
#include "distributed/launch.h"
#include "distributed/mpi_world.h"
#include "distributed/waiting.h"
#include "io/progress.h"
#include "trainer/agreement.h"
#include "trainer/compile.h"
#include "trainer/evaluator.h"
#include "trainer/families.h"
#include "trainer/flags.h"
#include "trainer/inference.h"
#include "trainer/inspect.h"
#include "trainer/metrics_log.h"
#include "trainer/plan.h"
#include "trainer/program_flags.h"
#include "trainer/trace_file.h"
#include "trainer/train.h"

namespace lockstep::trainer {
namespace {

Metrics Eval(const Options& options, std::ostream& out) {
  Job job(options);
  const std::vector<Dataset> data = job.PrepareValidation();
  const models::LoadedModel loaded = job.LoadModel();
  const Json metrics = Evaluator(job, loaded).Evaluate(data);
  out << metrics.ToString() << '\n';
  return MetricsIn(metrics);
}

void Predict(const Options& options, std::ostream& out) {
  std::error_code ignored;
  Require(!IsFolder(options.output_file), "--output_file=", options.output_file, " is a folder");
  Job job(options);
  for (const std::string& input : MatchFiles(job.options().test_file)) {
    Require(!std::filesystem::equivalent(input, options.output_file, ignored),
            "--output_file would replace the test file");
  }
  const Dataset data = job.Prepare(job.options().test_file, Split::kTest, 0);
  const models::LoadedModel loaded = job.LoadModel();
  std::optional<AtomicFile> file;
  if (distributed::IsRankZero() && !options.output_file.empty() &&
      options.output_file != "/dev/stdout") {
    Require(IsFile(options.output_file) || !std::filesystem::exists(options.output_file, ignored),
            "--output_file must be a regular file");
    MakeFolders(std::filesystem::absolute(options.output_file).parent_path());
    file.emplace(options.output_file);
  }
  Evaluator(job, loaded).Predict(data, [&](const std::string& lines) {
    if (file) return file->Write(lines);
    if (distributed::IsRankZero()) out << lines;
  });
  if (file) file->Commit();
}

Sampling SamplingOf(const Options& options) {
  const bool samples = options.top_k > 0 || options.Given("top_p");
  return {options.Given("temperature") || !samples ? options.temperature : 1, options.top_k,
          options.top_p};
}

void Generate(const Options& options, std::ostream& out) {
  Job job(options);
  const Tokenizer& tokenizer = job.context().RequireTokenizer();
  // An encoder-decoder model answers the prompt, and any other continues it.
  const bool answers = job.task().head() == models::Head::kSeq2Seq;
  Require(answers || job.task().head() == models::Head::kCausalLm,
          "this model does not generate text");
  if (!answers) RefuseFlags(options, {"source_prefix"}, "on a model that has no encoder");
  const models::LoadedModel loaded = job.LoadModel();
  // The prompt is printed with the first piece, so not at all if it is refused.
  std::string lead = answers ? "" : options.prompt;
  MakeGenerator(options, loaded, job.context().limits)
      .Write(tokenizer, options.source_prefix + options.prompt, answers,
             {options.max_new_tokens, SamplingOf(options)}, [&](std::string_view piece) {
               out << std::exchange(lead, "") << piece << std::flush;
             });
  out << lead << '\n';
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
    {"predict", kPredict, kPredict, "Writes one JSON line for each row of --test_file"},
    {"generate", kGenerate, kGenerate, "Continues --prompt"},
    {"compile", kCompile, kCompile | kExport | kTrain,
     "Writes a program for inference or training, to run with --program"},
    {"plan", kPlan, kPlan | kTrain, "Predicts the memory, traffic and idle time of `train`"},
    {"inspect", kInspect, kInspect, "Prints a program, or the tensors of a checkpoint or a model"},
};

std::string Usage() {
  std::string usage = "Usage: lockstep COMMAND [--flag=value ...]\n\n";
  for (const CommandInfo& info : kCommands)
    absl::StrAppendFormat(&usage, "  %-9s %s\n", info.name, info.summary);
  return usage + "\n`lockstep COMMAND --help` lists a command's flags.\n";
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

// `plan` and `compile` run in one process, whatever the layout.
void Rehearse(Command command, Options options, std::ostream& out) {
  options.command = options.purpose == "inference" ? kExport : kTrain;
  options.rehearses = true;
  if (command == kCompile) {
    Require(!options.purpose.empty(), "give --for=inference or --for=training");
    RefuseFlags(options, {"program"}, "on `compile`");
    for (const std::string& name : options.given)
      Require(TakesFlag(options.command | kCompile, name), "--", name,
              " has no effect with --for=", options.purpose, "; remove it");
  }
  AdoptSpec(options);
  AdoptProgram(options);
  const Options given = options;
  SettleFlags(options);
  CheckLayoutOfProgram(options);
  UseDevice(Device::kCpu);
  command == kPlan ? Plan(options, given, out) : WriteProgram(options);
}

Outcome RunOnRanks(Options options, distributed::Communicator* world, std::ostream& out) {
  AdoptSpec(options);
  AdoptProgram(options);
  if (world) {
    Require(!options.Given("nproc") || options.nproc == world->size(), "--nproc=", options.nproc,
            options.stored ? ", or the program's," : "",
            " contradicts the launcher, which started ", world->size(), " ranks");
    options.nproc = world->size();
  }
  if (world && world->size() > 1) {
    const distributed::Mesh unarranged(world, {.timeout_seconds = options.ddp_timeout});
    CheckRanksStartAlike(options);
  }
  SettleFlags(options);
  if (world && !distributed::Board::OfRank())
    RefuseFlags(options, {"max_restarts"},
                "under mpirun or srun; have the scheduler repeat the command with "
                "--resume_from_checkpoint=latest");
  if (!world && (options.nproc > 1 || options.max_restarts > 0)) {
    Require(options.nproc <= 1024,
            "--nproc starts at most 1024 ranks on one host; use mpirun or srun");
    PassOnTerminal();
    distributed::LaunchRanks(static_cast<int>(options.nproc),
                             static_cast<int>(options.max_restarts));
  }
  WithContext("--device=" + options.device,
              [&] { UseDevice(options.device == "cuda" ? Device::kCuda : Device::kCpu); });
  const distributed::Mesh mesh(world, options.Mesh());
  TraceFile trace(options.trace_file);
  Outcome outcome;
  if (options.command == kTrain) outcome = Train(options);
  if (options.command == kEval) outcome.metrics = Eval(options, out);
  if (options.command == kPredict) Predict(options, out);
  if (options.command == kGenerate) Generate(options, out);
  distributed::Barrier("finishing");
  trace.Finish();
  return outcome;
}

Outcome Run(const std::vector<std::string>& arguments, const TrainerSpec& spec,
            distributed::Communicator* world, std::ostream& out) {
  Require(!arguments.empty(), "give a command\n", Usage());
  if (IsHelp(arguments[0]) || arguments[0] == "help") {
    out << Usage();
    return {};
  }
  const auto* info = std::ranges::find(kCommands, arguments[0], &CommandInfo::name);
  if (info == std::end(kCommands)) {
    std::vector<std::string> names;
    for (const CommandInfo& known : kCommands) names.emplace_back(known.name);
    Fail("unknown command '", arguments[0], "'; did you mean '", NearestWord(arguments[0], names),
         "'? `lockstep --help` lists them");
  }
  if (std::ranges::any_of(arguments, IsHelp)) {
    out << "lockstep " << info->name << ": " << info->summary << ".\n" << FlagHelp(info->flags);
    return {};
  }
  const std::vector<std::string> flags(arguments.begin() + 1, arguments.end());
  Options options =
      ParseFlags(info->flags, info->command == kInspect ? WithPathFlag(flags) : flags);
  options.command = info->command;
  options.spec = &spec;
  if ((info->command & (kCompile | kPlan | kInspect)) == 0)
    return RunOnRanks(std::move(options), world, out);
  Require(world == nullptr || world->size() == 1, "`", info->name,
          "` is one process, whatever the layout; start it without a launcher");
  info->command == kInspect ? Inspect(options, out)
                            : Rehearse(info->command, std::move(options), out);
  return {};
}

}  // namespace

absl::StatusOr<Metrics> RunCommand(const std::vector<std::string>& arguments, std::ostream& out,
                                   const TrainerSpec& spec) {
  // MPI starts before a bad flag is told, so that one rank tells it. Its start needs the timeout.
  CatchErrors([&] {
    const std::vector flags(arguments.begin() + !arguments.empty(), arguments.end());
    distributed::SetTimeout(ParseFlags(kTrain | kEval | kPredict | kGenerate, flags).ddp_timeout);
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
