// The steps of an RNN, a GRU or an LSTM. A matrix product has already found the input's share of
// each gate. Gates are in ONNX's order, and each is padded to whole vectors.
#pragma once

enum class Cell : Index { kRnn, kGru, kGruLinearBeforeReset, kLstm, kLstmInputForget };

// An array with a row for each direction, item and step. It may be absent.
struct SequenceRows {
    Index buffer;
    Index direction, item, step;  // strides
};

struct Recurrence {
    Cell cell;
    Index steps, size, gates;
    SequenceRows shares, outputs;
    SequenceRows first_states[2], last_states[2];  // the hidden state, and an LSTM's cell
    Index lengths;                                 // an int32 for each item, or none
    Index weights;                                 // [direction][vector of gates][size][lane]
    // [direction][3][padded size]: an LSTM's peepholes, or the bias inside a GRU's reset. Or none.
    Index extras;
    Index scratch;  // (gates + 3) padded rows for each item of a piece
    Index backwards[2];
    Activation activations[6];  // three for each direction
    double clip;
};

// Some items of a batch, on their way through a sequence in one direction.
class Recurrer {
public:
    Recurrer(const Recurrence& layer, const Piece& piece, const Memory& memory)
        : layer_(layer),
          memory_(memory),
          direction_(piece.first_column),
          first_(piece.begin),
          items_(piece.end - piece.begin),
          width_(ceil_div(layer.size, kLanes) * kLanes),
          pitch_((layer.gates + 3) * width_),
          hidden_(memory.at(layer.scratch)),
          gates_(hidden_ + 3 * width_),
          extras_(layer.extras == kNoBuffer ? nullptr
                                            : memory.at(layer.extras) + direction_ * 3 * width_) {}

    void run() const {
        each_state(layer_.first_states, [&](float* own, const float* given) {
            std::fill_n(own, width_, 0.f);
            std::copy_n(given, given ? layer_.size : 0, own);
        });
        for (Index i = 0; i < layer_.steps; ++i) {
            advance(layer_.backwards[direction_] ? layer_.steps - 1 - i : i);
        }
        each_state(layer_.last_states, [&](const float* own, float* wanted) {
            std::copy_n(own, wanted ? layer_.size : 0, wanted);
        });
    }

private:
    float* row(const SequenceRows& rows, Index item, Index step = 0) const {
        if (rows.buffer == kNoBuffer) {
            return nullptr;
        }
        return memory_.at(rows.buffer) + direction_ * rows.direction + (first_ + item) * rows.item +
               step * rows.step;
    }

    template <class Function>
    void each_state(const SequenceRows (&states)[2], Function function) const {
        for (Index i = 0; i < 2 * items_; ++i) {
            function(hidden_ + i / 2 * pitch_ + i % 2 * width_, row(states[i % 2], i / 2));
        }
    }

    // Sets a padded row to `function` of each vector's position.
    template <class Function>
    INLINE void set(float* target, Function function) const {
        for (Index i = 0; i < width_; i += kLanes) {
            store(target + i, function(i));
        }
    }

    // Sets `count` gates of every item to left × weights + bias + shares.
    void project(const float* left, Index gate, Index count, const float* bias,
                 const float* shares) const {
        const Index first = (direction_ * layer_.gates + gate) * width_;
        const Product product{left,
                              pitch_,
                              1,
                              memory_.at(layer_.weights) + first * layer_.size,
                              layer_.size,
                              gates_ + gate * width_,
                              pitch_,
                              bias,
                              shares ? shares + gate * width_ : nullptr,
                              layer_.shares.item};
        // One row needs a wider tile than usual, to hide the latency of a multiply-add.
        constexpr int kWide = 6;
        const Index vectors = count * width_ / kLanes;
        Index vector = 0;
        for (Lookahead none{std::uintptr_t(left), 0}; items_ == 1 && vector + kWide <= vectors;
             vector += kWide) {
            multiply_tiles<Float32, 1, kWide>(product, 0, vector, 1, none);
        }
        multiply<Float32>(product, items_, vectors, vector);
    }

    void activate(Index which, float* values, bool clips = true) const {
        if (const Vec limit = splat(layer_.clip); clips && layer_.clip < kInfinity) {
            set(values, [&](Index i) { return clamp(load(values + i), -limit, limit); });
        }
        Activator(layer_.activations[3 * direction_ + which]).in_memory(values, width_);
    }

    void advance(Index step) const {
        const float* shares = row(layer_.shares, 0, step);
        const bool is_gru = layer_.gates == 3;
        project(hidden_, 0, is_gru ? 2 : layer_.gates, nullptr, shares);
        if (is_gru) {
            gru_candidates(shares);
        }
        for (Index item = 0; item < items_; ++item) {
            float *hidden = hidden_ + item * pitch_, *gates = gates_ + item * pitch_;
            const bool is_running = layer_.lengths == kNoBuffer ||
                                    step < memory_.at<std::int32_t>(layer_.lengths)[first_ + item];
            if (is_running && is_gru) {
                gru(hidden, gates, shares + item * layer_.shares.item);
            } else if (is_running && layer_.cell == Cell::kRnn) {
                activate(0, gates);
                std::copy_n(gates, width_, hidden);
            } else if (is_running) {
                lstm(hidden, gates);
            }
            if (float* out = row(layer_.outputs, item, step)) {
                is_running ? std::copy_n(hidden, layer_.size, out)
                           : std::fill_n(out, layer_.size, 0.f);
            }
        }
    }

    // Activates the update and reset gates, and multiplies for the third.
    void gru_candidates(const float* shares) const {
        for (Index item = 0; item < items_; ++item) {
            float *hidden = hidden_ + item * pitch_, *reset = gates_ + item * pitch_ + width_;
            activate(0, reset - width_);
            activate(0, reset);
            set(hidden + 2 * width_, [&](Index i) { return load(hidden + i) * load(reset + i); });
        }
        if (layer_.cell == Cell::kGru) {
            project(hidden_ + 2 * width_, 2, 1, nullptr, shares);
        } else {
            project(hidden_, 2, 1, extras_, nullptr);
        }
    }

    void gru(float* hidden, float* update, const float* shares) const {
        float *reset = update + width_, *fresh = reset + width_;
        if (layer_.cell == Cell::kGruLinearBeforeReset) {
            set(fresh, [&](Index i) {
                return multiply_add(load(fresh + i), load(reset + i),
                                    load(shares + 2 * width_ + i));
            });
        }
        activate(1, fresh);
        set(hidden, [&](Index i) {
            const Vec kept = load(update + i);
            return multiply_add(1.f - kept, load(fresh + i), kept * load(hidden + i));
        });
    }

    void lstm(float* hidden, float* input) const {
        float *output = input + width_, *forget = output + width_, *fresh = forget + width_;
        float* cell = hidden + width_;
        const auto open = [&](float* gate) {
            if (extras_) {
                const float* peephole = extras_ + (gate - input);
                set(gate, [&](Index i) {
                    return multiply_add(load(peephole + i), load(cell + i), load(gate + i));
                });
            }
            activate(0, gate);
        };
        open(input);
        if (layer_.cell == Cell::kLstmInputForget) {
            set(forget, [&](Index i) { return 1.f - load(input + i); });
        } else {
            open(forget);
        }
        activate(1, fresh);
        set(cell, [&](Index i) {
            return multiply_add(load(forget + i), load(cell + i),
                                load(input + i) * load(fresh + i));
        });
        open(output);
        std::copy_n(cell, width_, fresh);
        activate(2, fresh, false);
        set(hidden, [&](Index i) { return load(output + i) * load(fresh + i); });
    }

    const Recurrence& layer_;
    const Memory& memory_;
    const Index direction_, first_, items_;
    const Index width_, pitch_;  // of a padded row, and from one item's scratch to the next
    // An item's scratch has its hidden state, its cell, a spare row, and then its gates.
    float *const hidden_, *const gates_;
    const float* const extras_;
};

// A piece's rows are items of the batch, and its one column is a direction.
inline void run(const Recurrence& layer, const Piece& piece, const Memory& memory) {
    Recurrer(layer, piece, memory).run();
}
