#include "trainer/commands.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/device.h"
#include "core/status.h"
#include "core/text.h"
#include "distributed/communicator.h"
#include "distributed/host.h"
#include "distributed/launch.h"
#include "distributed/mpi_world.h"
#include "io/progress.h"
#include "trainer/evaluator.h"
#include "trainer/flags.h"
#include "trainer/tasks/encoder_inputs.h"
#include "trainer/trace_file.h"
#include "trainer/train.h"

namespace lockstep::trainer {
namespace {

void Eval(const Options& options, std::ostream& out) {
  Job job(options);
  const std::vector<Dataset> data = job.PrepareValidation();
  const models::LoadedModel loaded = job.LoadModel();
  out << Evaluator(job, loaded).Evaluate(data).ToString() << '\n';
}

void Predict(const Options& options, std::ostream& out) {
  std::error_code ignored;
  for (const std::string& input : MatchFiles(options.test_file)) {
    Require(!std::filesystem::equivalent(input, options.output_file, ignored),
            "--output_file would replace the test file");
  }
  Require(!IsFolder(options.output_file), "--output_file=", options.output_file, " is a folder");
  Job job(options);
  const Dataset data = job.Prepare(options.test_file, Split::kTest, 0);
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
  const Generator::Ids prompt = WithContext("--prompt", [&] {
    return tokenizer.Assemble(tokenizer.Encode(options.source_prefix + options.prompt), {}).ids;
  });
  job.context().CheckIds(prompt);
  const models::LoadedModel loaded = job.LoadModel();
  // A token may end inside a character. So each time all is decoded, and what is certain is
  // printed.
  size_t printed = 0;
  const auto print = [&](const Generator::Ids& generated, bool finished) {
    const std::string text = answers ? tokenizer.Decode(generated)
                                     : options.prompt + TextAfter(tokenizer, prompt, generated);
    const std::string_view certain = finished ? text : absl::StripSuffix(text, "\xef\xbf\xbd");
    if (certain.size() > printed)
      out << certain.substr(std::exchange(printed, certain.size())) << std::flush;
  };
  const Generator::Request request{options.max_new_tokens, SamplingOf(options),
                                   [&](const Generator::Ids& so_far) { print(so_far, false); }};
  Generator generator(options, loaded, job.context().limits);
  print(answers
            ? generator.Translate(CollateEncoderInputs(job.context(), {{prompt}}).feed, request)[0]
            : generator.Continue(prompt, request),
        true);
  out << '\n';
}

struct CommandInfo {
  std::string_view name;
  Command command;
  void (*run)(const Options& options, std::ostream& out);
  std::string_view summary;
};

constexpr CommandInfo kCommands[] = {
    {"train", kTrain, [](const Options& options, std::ostream&) { Train(options); },
     "Trains or fine-tunes a model, and evaluates it if given a validation file"},
    {"eval", kEval, Eval, "Prints the metrics for --validation_file as one JSON line"},
    {"predict", kPredict, Predict, "Writes one JSON line for each row of --test_file"},
    {"generate", kGenerate, Generate, "Continues --prompt"},
};

std::string Usage() {
  std::string usage = "Usage: lockstep COMMAND [--flag=value ...]\n\n";
  for (const CommandInfo& info : kCommands)
    absl::StrAppendFormat(&usage, "  %-9s %s\n", info.name, info.summary);
  return usage + "\n`lockstep COMMAND --help` lists a command's flags.\n";
}

bool IsHelp(const std::string& argument) { return argument == "--help" || argument == "-h"; }

void Run(const std::vector<std::string>& arguments, distributed::Communicator* world,
         std::ostream& out) {
  Require(!arguments.empty(), "give a command\n", Usage());
  if (IsHelp(arguments[0]) || arguments[0] == "help") {
    out << Usage();
    return;
  }
  const auto* info = std::ranges::find(kCommands, arguments[0], &CommandInfo::name);
  if (info == std::end(kCommands)) {
    std::vector<std::string> names;
    for (const CommandInfo& known : kCommands) names.emplace_back(known.name);
    Fail("unknown command '", arguments[0], "'; did you mean '", NearestWord(arguments[0], names),
         "'? `lockstep --help` lists them");
  }
  if (std::ranges::any_of(arguments, IsHelp)) {
    out << "lockstep " << info->name << ": " << info->summary << ".\n" << FlagHelp(info->command);
    return;
  }
  Options options = ParseFlags(info->command, {arguments.begin() + 1, arguments.end()});
  if (world) {
    Require(!options.Given("nproc") || options.nproc == world->size(), "--nproc=", options.nproc,
            " contradicts the launcher, which started ", world->size(), " ranks");
    options.nproc = world->size();
  }
  SettleFlags(options);
  // Before any rank is launched, so that a missing GPU is told once.
  WithContext("--device=" + options.device,
              [&] { UseDevice(options.device == "cuda" ? Device::kCuda : Device::kCpu); });
  if (!world && options.nproc > 1) {
    PassOnTerminal();
    distributed::LaunchRanks(static_cast<int>(options.nproc), arguments);
  }
  const distributed::Mesh mesh(
      world,
      {.sharding_degree = static_cast<int>(std::max<int64_t>(0, options.sharding_parallel_degree)),
       .pipeline_degree = static_cast<int>(options.pipeline_parallel_degree),
       .tensor_degree = static_cast<int>(options.tensor_parallel_degree),
       .timeout_seconds = options.ddp_timeout});
  TraceFile trace(options.trace_file);
  info->run(options, out);
  distributed::Barrier("finishing");
  trace.Finish();
}

}  // namespace

absl::Status RunCommand(const std::vector<std::string>& arguments, std::ostream& out) {
  return CatchErrors([&] {
    distributed::Communicator* world = distributed::MpiWorld();
    const bool speaks = world == nullptr || world->rank() == 0;
    if (!speaks) SilenceProgress();
    std::ostringstream unheard;
    Run(arguments, world, speaks ? out : unheard);
    Require(out.flush().good(), "cannot write to standard output");
  });
}

}  // namespace lockstep::trainer
