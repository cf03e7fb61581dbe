// A recurrent network learns to transcribe noisy frames without being told when each symbol occurs,
// by connectionist temporal classification (Graves et al., 2006). The loss is a second scan.
#include "training.hpp"

namespace example {

constexpr int frames = 20, batch = 32, length = 4, symbols = 5, hidden = 32;
constexpr int blank = symbols;

/// Frames as (time, batch, symbol), and transcripts as (batch, position).
std::vector<Tensor> utterances() {
  const Tensor sound = normals({frames, batch, symbols}, 0.2F), words(i32, {batch, length});
  for (int each = 0; each < batch; ++each) {
    for (int position = 0, time = below(3); position < length; ++position, time += 1 + below(2)) {
      const int symbol = words.data<int>()[each * length + position] = below(symbols);
      for (const int end = time + 1 + below(2); time < end; ++time) {
        sound.data<float>()[(time * batch + each) * symbols + symbol] += 1;
      }
    }
  }
  return {sound, words};
}

/// The negative log-likelihood of each transcript, from log-probabilities (time, batch, class).
Value ctc_loss(const Value& log_p, const Value& words) {
  // Finite, so that a state that cannot be reached has a gradient of 0 and not NaN.
  constexpr float never = -1e9F;
  const Value count = dim(words, 0);

  // A path runs through the transcript with a blank around each symbol. It may skip a blank that
  // lies between two different symbols.
  const Value blanks = broadcast_to(astype(blank, i32), {2 * dim(words, 1) + 1, count});
  const Value path = set_slice(blanks, {Range{.start = 1, .step = 2}}, transpose(words));
  const auto moved = [](const Value& states, int by, const Value& fill) {
    const Value filled = broadcast_to(astype(fill, states.dtype()), dims(states));
    return set_slice(filled, {Range{by}}, slice(states, {Range{.stop = -by}}));
  };
  const Value skip = astype(where(path != moved(path, 2, blank), 0, never), f32);

  const auto advance = [&](const std::vector<Value>& frame, const std::vector<Value>& states) {
    const Value& before = states[0];
    const Value ways = stack({before, moved(before, 1, never), moved(before, 2, never) + skip}, 0);
    return Scanned{{logsumexp(ways, {.axes = {0}}) + gather(frame[0], {arange(count), path})}};
  };
  const Value start = set_slice(broadcast_to(astype(never, f32), dims(path)), {0}, 0);
  const Value end = scan({.sequences = {log_p}, .states = {start}}, advance).states[0];
  return -logsumexp(slice(end, {Range{-2}}), {.axes = {0}});
}

void ctc(int steps) {
  const Value sound = input("sound", f32, 3), words = input("words", i32, 2);
  Weights weights;
  const Value w = weights.add("w", {symbols, hidden}, 0.5F), b = weights.add("b", {hidden}, 0);
  const Value u = weights.add("u", {hidden, hidden}, 0.1F);
  const auto cell = [&](const std::vector<Value>& drive, const std::vector<Value>& states) {
    const Value next = tanh(drive[0] + matmul(states[0], u));
    return Scanned{.states = {next}, .outputs = {next}};
  };
  const Value start = zeros({dim(sound, 1), hidden}, f32);
  const Value history = scan({{matmul(sound, w) + b}, {start}}, cell).outputs[0];
  const Value scores = matmul(history, weights.add("readout", {hidden, symbols + 1}, 0.1F));

  const Value loss = mean(ctc_loss(log_softmax(scores), words));
  const Function step =
      compile({sound, words}, {loss}, {.updates = weights.adam(loss, 0.01F), .device = device});
  train(steps, [&] { return step(utterances())[0].item<float>(); });
}

}  // namespace example

int main(int argc, char** argv) { return example::run(argc, argv, 400, example::ctc); }
