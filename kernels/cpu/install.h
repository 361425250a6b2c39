// Each kernel file puts its functions for Highway's chosen target into a Backend.
#pragma once

#include "kernels/backend.h"

namespace lockstep::kernels::cpu {

void InstallAttention(Backend& backend);
void InstallDropout(Backend& backend);
void InstallElementwise(Backend& backend);
void InstallFused(Backend& backend);
void InstallGemm(Backend& backend);
void InstallGradientSum(Backend& backend);
void InstallIndexing(Backend& backend);
void InstallMovement(Backend& backend);
void InstallNorm(Backend& backend);
void InstallReduce(Backend& backend);
void InstallSoftmax(Backend& backend);
void InstallUpdate(Backend& backend);

}  // namespace lockstep::kernels::cpu
