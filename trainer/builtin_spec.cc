// The `lockstep` program is the trainer with nothing of a user's.
#include "trainer/spec.h"

lockstep::TrainerSpec lockstep::MakeTrainerSpec() { return {}; }
