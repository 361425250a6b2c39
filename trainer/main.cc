// The main function of the `lockstep` program, and of every lockstep_trainer target.
#include <iostream>

#include "core/error.h"
#include "core/text.h"
#include "trainer/trainer.h"

int main(int argc, char** argv) try {
  return lockstep::Trainer(lockstep::MakeTrainerSpec()).Main(argc, argv);
} catch (const lockstep::Error& error) {
  std::cerr << "lockstep: " << lockstep::PrintableMessage(error.what()) << '\n';
  return 1;
}
