// ROUGE as the rouge-score package has it without stemming, and BLEU as sacreBLEU has it by
// default.
#pragma once

#include <string>

#include "trainer/tasks/task.h"

namespace lockstep::trainer::metrics {

// Tallies one generated text against its reference.
void AddOverlap(const std::string& generated, const std::string& reference, Tally& tally);

// Sets eval_rouge1, eval_rouge2 and eval_rougeL, the mean F-measures from 0 to 1, and eval_bleu, of
// the whole corpus and from 0 to 100.
void SetOverlapMetrics(const Tally& tally, Json& out);

}  // namespace lockstep::trainer::metrics
