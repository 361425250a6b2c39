#include "trainer/commands/plan.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "io/progress.h"
#include "trainer/config/flags.h"
#include "trainer/planner/layout_search.h"

namespace lockstep::trainer {
namespace {

using Table = std::vector<std::vector<std::string>>;

// The first column goes to the left, and the others to the right.
void Print(const Table& table, std::ostream& out) {
  std::vector<int> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
  }
  for (const auto& row : table) {
    out << absl::StrFormat("%-*s", widths[0], row[0]);
    for (size_t i = 1; i < row.size(); ++i) out << absl::StrFormat("  %*s", widths[i], row[i]);
    out << '\n';
  }
}

std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }

std::string Chart(const Forecast& forecast) {
  constexpr int kWidth = 96;
  std::string chart =
      "\nF is forward, B backward, W the weights' gradients, and . idle. Odd micro-batches are in "
      "lower case.\n";
  for (size_t stage = 0; stage < forecast.schedule.size(); ++stage) {
    std::string line(kWidth, '.');
    const auto column = [&](double time) {
      return std::lround(time / forecast.pipeline_seconds * kWidth);
    };
    for (const distributed::Job& job : forecast.schedule[stage]) {
      const auto [start, end] = forecast.times.at(job);
      std::fill(line.begin() + column(start), line.begin() + column(end),
                (job.micro_batch % 2 == 0 ? "FBW" : "fbw")[job.kind]);
    }
    absl::StrAppendFormat(&chart, "stage %-3d %s\n", stage, line);
  }
  return chart + "The pipeline is idle for " + Percent(forecast.IdleShare()) + " of its time.\n";
}

void PrintText(const Options& o, const Forecast& forecast, std::ostream& out) {
  out << absl::StrFormat(
      "Ranks: %d (data %d, pipeline %d, context %d, tensor %d). Micro-batches on each: %d, of up "
      "to %s.\n\n",
      o.layout.nproc, o.DataRanks(), o.layout.pipeline_parallel_degree,
      o.layout.context_parallel_degree, o.layout.tensor_parallel_degree, o.MicroBatches(),
      absl::StrJoin(forecast.stages[0].lengths, " and ", absl::PairFormatter("=")));
  Table table = {{"ranks"}};
  table[0].insert(table[0].end(), RankMemory::kNames.begin(), RankMemory::kNames.end());
  table[0].insert(table[0].end(), {"peak", "offloaded", "sent", "idle"});
  std::map<int64_t, std::vector<int>> alike;  // By stage, and rank 0 on its own.
  for (int rank = 0; rank < o.layout.nproc; ++rank)
    alike[rank == 0 ? -1 : rank / o.StageRanks() % o.layout.pipeline_parallel_degree].push_back(
        rank);
  for (const auto& [stage, ranks] : alike) {
    const RankForecast& rank = forecast.OfRank(ranks[0]);
    const RankMemory memory = rank.MemoryOf(ranks[0]);
    auto& row = table.emplace_back();
    row.push_back(ranks.size() <= 3 ? absl::StrJoin(ranks, ", ")
                                    : absl::StrCat(ranks[0], " and ", ranks.size() - 1, " more"));
    for (const int64_t bytes : memory.kinds) row.push_back(SizeText(static_cast<double>(bytes)));
    row.insert(row.end(), {SizeText(static_cast<double>(memory.Peak())),
                           SizeText(static_cast<double>(memory.offloaded)), SizeText(rank.sent),
                           Percent(forecast.IdleShare(std::max<int64_t>(0, stage)))});
  }
  Print(table, out);
  if (o.layout.pipeline_parallel_degree > 1) out << Chart(forecast);
}

Json ToJson(const Options& o, const Forecast& forecast) {
  Json::Array ranks;
  std::vector<double> idle;
  for (size_t stage = 0; stage < forecast.stages.size(); ++stage)
    idle.push_back(forecast.IdleShare(stage));
  for (int rank = 0; rank < o.layout.nproc; ++rank) {
    const RankMemory memory = forecast.OfRank(rank).MemoryOf(rank);
    const int64_t stage = rank / o.StageRanks() % o.layout.pipeline_parallel_degree;
    Json kinds;
    for (int kind = 0; kind < RankMemory::kKinds; ++kind)
      kinds.Set(RankMemory::kNames[kind], memory.kinds[kind]);
    ranks.emplace_back(Json::Object{{"rank", rank},
                                    {"stage", stage},
                                    {"peak_bytes", memory.Peak()},
                                    {"memory_bytes", kinds},
                                    {"offloaded_bytes", memory.offloaded},
                                    {"sent_bytes", std::llround(forecast.OfRank(rank).sent)},
                                    {"idle_share", idle[stage]}});
  }
  const DimValues& lengths = forecast.stages[0].lengths;
  return Json::Object{{"peak_bytes", forecast.Peak()},
                      {"idle_share", forecast.IdleShare()},
                      {"same_bits", o.RoundingNote().empty()},
                      {"micro_batches", o.MicroBatches()},
                      {"lengths", Json::Object(lengths.begin(), lengths.end())},
                      {"ranks", ranks}};
}

void PrintLayouts(const Options& o, const std::vector<FittingLayout>& layouts, std::ostream& out) {
  Table table = {{"flags", "peak", "sent", "idle", "time", "bits"}};
  Json::Array list;
  for (const FittingLayout& layout : layouts) {
    const double time = layout.step_seconds / layouts[0].step_seconds;
    table.push_back({absl::StrJoin(layout.flags, " "), SizeText(static_cast<double>(layout.peak)),
                     SizeText(layout.sent), Percent(layout.idle_share),
                     absl::StrFormat("%.2fx", time), layout.same_bits ? "same" : "differ"});
    list.emplace_back(Json::Object{{"flags", Json::Array(layout.flags.begin(), layout.flags.end())},
                                   {"peak_bytes", layout.peak},
                                   {"sent_bytes", std::llround(layout.sent)},
                                   {"idle_share", layout.idle_share},
                                   {"relative_time", time},
                                   {"same_bits", layout.same_bits}});
  }
  if (!o.plan.json) return Print(table, out);
  out << Json(Json::Object{{"layouts", list}}).ToString() << '\n';
}

}  // namespace

void Plan(const Options& options, const Options& given, std::ostream& out) {
  Setup setup(options);
  const Workload workload = Workload::Of(setup);
  if (MemoryBudget(options.memory) > 0) {
    RefuseFlags(options, {"program"},
                "on a search for layouts, since it has its own; leave out --memory_budget");
    ForecastRank(setup, workload,
                 0);  // So that a fault of the job is not taken for one of a layout.
    const std::vector<FittingLayout> layouts = FindLayouts(setup, workload, given);
    Require(!layouts.empty(), "no layout of ", options.layout.nproc,
            " ranks fits --memory_budget=", options.memory.memory_budget,
            "; use more ranks, a smaller --per_device_train_batch_size or --max_seq_length, or "
            "--bf16 --fp16_opt_level=O2");
    return PrintLayouts(options, layouts, out);
  }
  std::vector<RankForecast> stages;
  for (int stage = 0; stage < options.layout.pipeline_parallel_degree; ++stage)
    stages.push_back(ForecastRank(setup, workload, stage * static_cast<int>(options.StageRanks())));
  const Forecast forecast(options, std::move(stages));
  if (const std::string note = options.RoundingNote(); !note.empty()) Note(note);
  if (!options.plan.json) return PrintText(options, forecast, out);
  out << ToJson(options, forecast).ToString() << '\n';
}

}  // namespace lockstep::trainer
