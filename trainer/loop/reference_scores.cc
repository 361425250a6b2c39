#include "trainer/loop/reference_scores.h"

#include "ops/ops.h"
#include "ops/state/parameter.h"

namespace lockstep::trainer {

ReferenceScores::ReferenceScores(Dataset& data)
    : data_(data), scores_(std::make_shared<std::vector<float>>(2 * data.size())) {
  data.Amend([scores = scores_](int64_t index, Example& example) {
    example.value = {(*scores)[2 * index], (*scores)[2 * index + 1]};
  });
}

void ReferenceScores::ComputeAll(Evaluator& evaluator) {
  Compute(evaluator, std::vector(data_.size(), true));
}

void ReferenceScores::ComputeForSteps(Evaluator& evaluator, const TrainingPlan& plan,
                                      int64_t steps_done, int64_t last_step) {
  std::vector is_needed(data_.size(), false);
  int64_t unseen = data_.size();
  for (int64_t step = steps_done; step < last_step && unseen > 0; ++step) {
    for (int64_t i = 0; i < plan.sampler.micro_batches; ++i) {
      for (const int64_t index : plan.MicroBatch(step, i)) {
        unseen -= !is_needed[index];
        is_needed[index] = true;
      }
    }
  }
  Compute(evaluator, is_needed);
}

void ReferenceScores::Compute(Evaluator& evaluator, const std::vector<bool>& is_needed) {
  std::vector<float>& scores = *scores_;
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < data_.size(); ++i) {
    if (is_needed[i] && scores[2 * i] == 0 && scores[2 * i + 1] == 0) indices.push_back(i);
  }
  auto next = indices.begin();
  evaluator.PredictEach(data_, indices, "scoring pairs by the reference", [&](const Json& answer) {
    const int64_t index = *next++;
    scores[2 * index] = static_cast<float>(answer["chosen"].AsDouble());
    scores[2 * index + 1] = static_cast<float>(answer["rejected"].AsDouble());
  });
}

Tensor ReferenceScores::ToTensor() const {
  const Shape shape = {data_.size(), 2};
  Tensor state = NewState("reference_log_probs", StateKind::kOptimizer, {DType::kF32, shape});
  Assign(state, Tensor::FromFloats(shape, *scores_));
  return state;
}

void ReferenceScores::Restore(const Tensor& saved) { *scores_ = saved.ToFloats(); }

}  // namespace lockstep::trainer
