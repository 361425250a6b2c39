// How well two lists agree. A metric that is undefined, as for constant predictions, is zero.
#pragma once

#include "trainer/tasks/scoring/class_metrics.h"

namespace lockstep::trainer::metrics {

double Accuracy(const Values& predicted, const Values& gold);

// For two classes, of which 1 is the positive one.
double F1(const Values& predicted, const Values& gold);

// For two classes this is also Matthews' correlation.
double Pearson(const Values& predicted, const Values& gold);

// Equal values share their mean rank.
double Spearman(const Values& predicted, const Values& gold);

double MeanSquaredError(const Values& predicted, const Values& gold);

}  // namespace lockstep::trainer::metrics
