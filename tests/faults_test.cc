// Jobs that are killed, stopped, signalled or started wrongly.
#include "tests/support/background.h"
#include "tests/support/dice.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kInterrupted = 75;
constexpr char kEndless[] = " --max_steps=100000";

// With dropout, and a rate that lets a longer run continue a shorter one.
std::string Flags(const std::string& out = "out") {
  const Recipe small{
      "gpt2",
      R"({"model_type": "gpt2", "vocab_size": 301, "n_positions": 64, "n_embd": 32, "n_head": 4, "n_layer": 2})",
      ""};
  return TrainCommand(small, ScratchPath(out)) +
         "--per_device_train_batch_size=1 --global_batch_size=12 --lr_scheduler_type=constant ";
}

std::string Train(const std::string& out = "out") { return "trainer/lockstep " + Flags(out); }

std::string Faulty(const std::string& fault) {
  return absl::StrCat("FAULT=", fault, " tests/faulty_trainer ", Flags(), "--train_file=own ");
}

std::string Mpirun() {
  return absl::StrCat("HOME=", ScratchPath(""), " ", Environment("MPIRUN"),
                      " --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm ");
}

void ExpectTheUnbrokenRun(const std::string& flags) {
  Lockstep(Flags("unbroken"), flags);
  EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath("unbroken"))) << flags;
}

std::vector<std::string> Entries(std::string_view part) {
  std::vector<std::string> names = ListFolder(ScratchPath("out"));
  std::erase_if(names, [&](const std::string& name) { return !absl::StrContains(name, part); });
  return names;
}

// Starts the run in a random layout, and kills a rank: while it starts, or some steps later, in a
// save or anywhere. False if it had ended.
bool KillOnce(Dice& dice, const std::string& flags, bool mixed_precision) {
  const int64_t ranks = dice.From(1, 4);
  Background job(Train(), flags, " --nproc=", ranks, RandomLayout(dice, ranks, mixed_precision));
  const int64_t moment = dice.From(0, 4);
  if (moment > 0) job.Says(" tokens/s");
  std::this_thread::sleep_for(
      std::chrono::microseconds(dice.From(0, moment == 0 ? 900'000 : 100'000)));
  if (moment > 2) Within(60, [&] { return job.Ended() || !Entries(".incomplete").empty(); });
  const int64_t victim = dice.From(0, ranks - 1);
  if (ranks == 1 && !job.Ended()) job.Signal(SIGKILL);
  Within(60, [&] { return ranks == 1 || job.Ended() || job.SignalRank(victim, SIGKILL); });
  const int status = job.Status();
  EXPECT_THAT(job.Processes(), IsEmpty());
  if (status == 0) return false;
  EXPECT_EQ(status, ranks == 1 ? 128 + SIGKILL : 1) << job.Log();
  if (ranks > 1) {
    // Once the work is done, ranks that have ended cannot be told from the one that was killed.
    EXPECT_THAT(job.Log(), testing::ContainsRegex(
                               absl::StrCat("rank ", victim, " is dead|first to die was rank ",
                                            victim, "|Saved the model.*ranks [0-9, ]*", victim,
                                            "[0-9, ]* are dead, last seen ending MPI")));
  }
  return true;
}

TEST(Kills, AtRandomMomentsWithResumesInRandomLayoutsLeaveTheUnbrokenRunsBytes) {
  const int64_t wanted = Setting("TRIALS", 5);
  int64_t kills = 0;
  int64_t in_saves = 0;
  for (int run = 0; kills < wanted && !HasFailure(); ++run) {
    Dice dice(run);
    const std::string precision = kPrecisions[dice.From(0, 2)];
    const std::string flags =
        " --max_steps=30 --save_steps=1 --save_total_limit=2 --resume_from_checkpoint=latest" +
        precision;
    RemoveAll(ScratchPath("out"));
    RemoveAll(ScratchPath("unbroken"));
    for (int i = 0; i < 5 && KillOnce(dice, flags, !precision.empty()); ++i) {
      ++kills;
      in_saves += !Entries(".incomplete").empty();
    }
    const int64_t ranks = dice.From(1, 4);
    Shell(Train(), flags, " --nproc=", ranks, RandomLayout(dice, ranks, !precision.empty()));
    ExpectTheUnbrokenRun(flags);
    EXPECT_THAT(Entries(".incomplete"), IsEmpty());
  }
  std::cout << kills << " kills, of which " << in_saves << " cut a save short\n";
}

TEST(Kills, TheDeadRankIsNamedAndTheJobRestartsFromItsLastCheckpoint) {
  const std::string flags = "--max_steps=200 --save_steps=7";
  Background job(Train(), flags, " --nproc=2 --max_restarts=1");
  ASSERT_TRUE(job.Says("step 15/") && job.SignalRank(1, SIGKILL));
  EXPECT_EQ(job.Status(), 0);
  EXPECT_THAT(job.Log(),
              AllOf(HasSubstr("rank 1 is dead"), HasSubstr("The signal was 9"),
                    HasSubstr("Restarting the job (1 of 1)"), HasSubstr("Resuming from")));
  ExpectTheUnbrokenRun(flags);
}

TEST(Kills, RestartsAreCountedAndBadInputGetsNone) {
  Background failing(Faulty("infinite_loss"), "--max_restarts=2");
  EXPECT_EQ(failing.Status(), 1);
  EXPECT_THAT(failing.Log(), AllOf(HasSubstr("(2 of 2)"), Not(HasSubstr("(3 of"))));
  Background refused(Train(), "--max_restarts=2 --train_file=absent.jsonl");
  EXPECT_EQ(refused.Status(), 1);
  EXPECT_THAT(refused.Log(), Not(HasSubstr("Restarting")));
}

TEST(Kills, NoRankOutlivesTheLaunchingProcess) {
  Background job(Train(), "--nproc=2", kEndless);
  ASSERT_TRUE(job.Says("step 1/"));
  job.Signal(SIGKILL);
  EXPECT_TRUE(Within(10, [&] { return job.Processes().empty(); }));
}

// Each ends within the timeout and ten seconds.
void ExpectTimelyEnd(Background& job, const std::string& pattern) {
  EXPECT_EQ(job.Status(1 + 10), 1);
  EXPECT_THAT(job.Log(), testing::ContainsRegex(pattern));
  EXPECT_THAT(job.Processes(), IsEmpty());
}

TEST(Hangs, AStoppedRankIsNamed) {
  for (const auto& [rank, layout] :
       {std::pair{0, "--save_steps=1"}, {2, "--pipeline_parallel_degree=3"}}) {
    Background job(Train(), layout, " --nproc=3 --ddp_timeout=1", kEndless);
    ASSERT_TRUE(job.Says("step 2/") && job.SignalRank(rank, SIGSTOP)) << job.Log();
    ExpectTimelyEnd(job, absl::StrCat("timed out after 1 seconds.*rank ", rank, " is silent"));
  }
}

// As when it waits for a host that is cut off.
TEST(Hangs, AnMpirunThatCannotEndTheJobIsEndedWithItsRanks) {
  Background job(Mpirun(), "-n 2 ", Train(), "--ddp_timeout=1", kEndless);
  ASSERT_TRUE(job.Says("step 2/") && job.SignalRank(1, SIGSTOP)) << job.Log();
  job.Signal(SIGSTOP);
  EXPECT_EQ(job.Status(1 + 10), 128 + SIGKILL);
  EXPECT_TRUE(Within(5, [&] { return job.Processes().empty(); }));
}

TEST(Hangs, ARankThatIsStuckOrOutOfStepIsNamed) {
  for (const auto& [fault, message] :
       {std::pair{"extra_collective",
                  "rank 1 is going its own way.*; ranks 0, 2 are hearing the callbacks"},
        {"sleeps", "rank 1 is blocked or asleep.*; ranks 0, 2 are hearing the callbacks"},
        {"blocks_reading",
         "rank 0 is blocked or asleep.*; ranks 1, 2 are waiting for rank 0 to read"}}) {
    Background job(Faulty(fault), "--nproc=3 --ddp_timeout=1");
    ExpectTimelyEnd(job, message);
  }
}

TEST(Hangs, WorkThatOutlastsTheTimeoutIsNoFault) {
  Shell(Faulty("reads_slowly"), "--nproc=2 --ddp_timeout=1");
  EXPECT_EQ(Logged(ScratchPath("out"), "loss").size(), 4);
}

TEST(Signals, FinishTheStepAndSaveOnEveryRank) {
  const std::string flags = "--max_steps=400 --resume_from_checkpoint=latest ";
  struct Stop {
    const char* layout;
    int signal;
    int rank;
  };
  size_t saved = 0;
  for (const Stop stop :
       {Stop{"", SIGINT, -1}, Stop{"--nproc=2 --sharding=stage3", SIGTERM, -1},
        Stop{"--nproc=2 --pipeline_parallel_degree=2 --max_restarts=1", SIGTERM, 1}}) {
    Background job(Train(), flags, stop.layout);
    ASSERT_TRUE(job.Says(" tokens/s"));
    stop.rank < 0 ? job.Signal(stop.signal) : void(job.SignalRank(stop.rank, stop.signal));
    EXPECT_EQ(job.Status(), kInterrupted) << job.Log();
    EXPECT_THAT(job.Log(), HasSubstr(absl::StrCat("and saved ", ScratchPath("out/checkpoint-"),
                                                  Logged(ScratchPath("out"), "loss").size(), ";")));
    EXPECT_EQ(Entries("checkpoint-").size(), ++saved);
    EXPECT_THAT(job.Processes(), IsEmpty());
  }
  EXPECT_THAT(Entries("model.safetensors"), IsEmpty());
  Lockstep(Flags(), flags);
  ExpectTheUnbrokenRun(flags);
}

TEST(Signals, ASecondOneEndsAJobThatCannotFinishItsStep) {
  for (const bool one_rank : {false, true}) {
    Background job(Faulty("sleeps"), "--nproc=2");
    ASSERT_TRUE(job.Says("step 2/"));
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(job.Status(0.3), -1);
      one_rank ? void(job.SignalRank(1, SIGINT)) : job.Signal(SIGINT);
    }
    EXPECT_EQ(job.Status(10), one_rank ? 1 : 128 + SIGINT);
    EXPECT_THAT(job.Processes(), IsEmpty());
  }
}

TEST(Start, RanksThatDifferAreRefused) {
  const auto pair = [&](const std::string& first, const std::string& second) {
    Shell(Mpirun(), "-n 1 ", first, " : -n 1 ", second);
  };
  EXPECT_FAILS(pair(Train(), Train() + "--seed=7 --threads=1"),
               "the ranks differ in --seed: rank 0 has \"42\", and rank 1 has \"7\"");
  EXPECT_FAILS(pair(Train(), "tests/faulty_trainer " + Flags()), "differ in the build");
  EXPECT_FAILS(pair(Train() + "--max_restarts=1", Train() + "--max_restarts=1"),
               "under mpirun or srun");
  // One path, which means another file on each rank.
  Scratch("0/rows.jsonl", R"({"input_ids": [1, 2, 3]})");
  Scratch("1/rows.jsonl", R"({"input_ids": [1, 2, 4]})");
  const auto inside = [](const char* folder) {
    return absl::StrCat("--wdir ", ScratchPath(folder), " ",
                        std::filesystem::absolute(Train()).string(), "--train_file=rows.jsonl");
  };
  EXPECT_FAILS(pair(inside("0"), inside("1")), "differ in the tokenized data of rows.jsonl");
  EXPECT_FALSE(IsFolder(ScratchPath("out")));
}

TEST(Start, ASecondRunCannotWriteIntoTheFolder) {
  Background first(Train(), kEndless);
  ASSERT_TRUE(first.Says("step 1/"));
  EXPECT_FAILS(Lockstep(Flags()), "is in use by another run (process ");
  first.Signal(SIGKILL);
  first.Status();
  Lockstep(Flags());
  EXPECT_THAT(Entries("lock"), IsEmpty());
}

TEST(NotFinite, ALossOrAWeightIsNeverSaved) {
  EXPECT_FAILS(Shell(Faulty("infinite_loss"), "--save_steps=1"), "step 1: the loss is not finite");
  EXPECT_THAT(Entries("checkpoint"), IsEmpty());
  EXPECT_THAT(Entries("model"), IsEmpty());
  const Tensor weight = Tensor::FromFloats({2}, {1, std::numeric_limits<float>::infinity()});
  MutableParameterOf(weight).name = "w";
  Tensor(weight).set_requires_grad(true);
  EXPECT_FAILS(models::SaveTensors(ScratchPath("w"), {weight}), "the weight 'w' is not finite");
  EXPECT_FALSE(IsFile(ScratchPath("w")));
}

}  // namespace
}  // namespace lockstep
