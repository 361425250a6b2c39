#include "trainer/commands/quantization_report.h"

#include <filesystem>

#include "absl/strings/str_format.h"
#include "core/text.h"
#include "io/markdown.h"
#include "io/progress.h"
#include "serving/folder.h"
#include "trainer/commands/handed_flags.h"
#include "trainer/config/flags.h"
#include "trainer/config/program_flags.h"
#include "trainer/loop/evaluator.h"
#include "trainer/loop/metrics_log.h"
#include "trainer/setup/families.h"

namespace lockstep::trainer {

bool JudgesQuantization(const Options& options) {
  return !options.output.quantize.empty() &&
         (options.Given("validation_file") || options.Given("data_dir"));
}

Json MetricsOf(const Options& compiling, const std::string& program) {
  if (!JudgesQuantization(compiling)) return {};
  Options options = HandFlagsTo(kEval, compiling, [&](const Flag& flag) {
    return !program.empty() && flag.Has(Flag::kInputModel | Flag::kInputTokenizer);
  });
  if (!program.empty()) SetFlag(options, "program", program);
  AdoptSpec(options);
  AdoptProgram(options);
  SettleFlags(options);
  Setup setup(options);
  const std::vector<Dataset> data = setup.PrepareValidation();
  const models::LoadedModel loaded = setup.LoadModel();
  return Evaluator(setup, loaded).Evaluate(data);
}

void ReportQuantization(const Options& options, int64_t model_bytes, const Json& before,
                        std::ostream& out) {
  const std::string& folder = options.output.output_dir;
  const std::string& name = options.output.quantize;
  const auto bytes =
      static_cast<int64_t>(std::filesystem::file_size(JoinPath(folder, kProgramTensorsFile)));
  Json plain = Json::Object{{"weight_bytes", model_bytes}};
  Json quantized = Json::Object{{"weight_bytes", bytes}};
  TextRows rows = {{"", "fp32", name, "change"}};
  const auto add_row = [&](const std::string& label, double from, double to) {
    rows.push_back(
        {label, absl::StrFormat("%.5g", from), absl::StrFormat("%.5g", to),
         from == 0 ? "" : absl::StrFormat("%+.2f%%", 100 * (to - from) / std::abs(from))});
  };
  add_row("weights (MiB)", static_cast<double>(model_bytes) / 0x1p20,
          static_cast<double>(bytes) / 0x1p20);
  if (!before.is_null()) {
    const Json after = MetricsOf(options, folder);
    for (const auto& [metric, value] : before.AsObject()) {
      plain.Set(metric, value);
      quantized.Set(metric, after[metric]);
      // Each class's own metrics would make the table long.
      if (value.is_number() && after[metric].is_number() && !metric.starts_with("eval_samples") &&
          metric.find('/') == std::string::npos)
        add_row(metric.substr(std::strlen("eval_")), value.AsDouble(), after[metric].AsDouble());
    }
  }
  NoteLines(MarkdownTable(std::move(rows)));
  if (before.is_null())
    Note("With a --validation_file, `compile` also reports the loss in quality");
  out << Printable(Json(Json::Object{{"fp32", plain}, {name, quantized}}).ToString()) << '\n';
}

}  // namespace lockstep::trainer
