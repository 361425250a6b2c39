#include "trainer/commands.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/status.h"
#include "core/text.h"
#include "trainer/evaluator.h"
#include "trainer/flags.h"
#include "trainer/train.h"

namespace lockstep::trainer {
namespace {

void Eval(const Options& options, std::ostream& out) {
  Job job(options);
  const Dataset data =
      job.Prepare(options.validation_file, Split::kValidation, options.max_eval_samples);
  const models::LoadedModel loaded = job.LoadModel();
  out << Evaluator(job, loaded).Evaluate(data).ToString() << '\n';
}

Sampling SamplingOf(const Options& options) {
  const bool samples = options.top_k > 0 || options.Given("top_p");
  return {options.Given("temperature") || !samples ? options.temperature : 1, options.top_k,
          options.top_p};
}

void Generate(const Options& options, std::ostream& out) {
  Job job(options);
  const Tokenizer& tokenizer = job.context().RequireTokenizer();
  const Generator::Ids prompt = WithContext(
      "--prompt", [&] { return tokenizer.Assemble(tokenizer.Encode(options.prompt), {}).ids; });
  job.context().CheckIds(prompt);
  const models::LoadedModel loaded = job.LoadModel();
  // A token's text depends on its neighbours, and may end inside a character. So each time, all is
  // decoded, and what has become certain is printed.
  const size_t prompt_size = tokenizer.Decode(prompt).size();
  size_t printed = 0;
  const auto print = [&](const Generator::Ids& generated, bool finished) {
    Generator::Ids all = prompt;
    all.insert(all.end(), generated.begin(), generated.end());
    const std::string decoded = tokenizer.Decode(all);
    const std::string text = options.prompt + decoded.substr(std::min(prompt_size, decoded.size()));
    const std::string_view certain = finished ? text : absl::StripSuffix(text, "\xef\xbf\xbd");
    if (certain.size() > printed)
      out << certain.substr(std::exchange(printed, certain.size())) << std::flush;
  };
  Generator generator(options, loaded, job.context().limits);
  print(generator.Continue(prompt, {options.max_new_tokens, SamplingOf(options),
                                    [&](const Generator::Ids& so_far) { print(so_far, false); }}),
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
    {"generate", kGenerate, Generate, "Continues --prompt"},
};

std::string Usage() {
  std::string usage = "Usage: lockstep COMMAND [--flag=value ...]\n\n";
  for (const CommandInfo& info : kCommands)
    absl::StrAppendFormat(&usage, "  %-9s %s\n", info.name, info.summary);
  return usage + "\n`lockstep COMMAND --help` lists a command's flags.\n";
}

bool IsHelp(const std::string& argument) { return argument == "--help" || argument == "-h"; }

void Run(const std::vector<std::string>& arguments, std::ostream& out) {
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
  const Options options = ParseFlags(info->command, {arguments.begin() + 1, arguments.end()});
  CheckFlags(options);
  info->run(options, out);
}

}  // namespace

absl::Status RunCommand(const std::vector<std::string>& arguments, std::ostream& out) {
  return CatchErrors([&] {
    Run(arguments, out);
    Require(out.flush().good(), "cannot write to standard output");
  });
}

}  // namespace lockstep::trainer
