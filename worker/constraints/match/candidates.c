/* Decides what a level's candidate shapes allow next, and which of them remain afterwards. */
#include <string.h>

#include "worker/constraints/match/level.h"

Candidates candidates_allocate(Workspace *workspace, size_t room)
{
    return (Candidates){workspace_borrow(workspace, room, sizeof(Candidate))};
}

bool is_taken(Workspace *workspace, const Level *container, ShapeKind kind, Text text)
{
    workspace_spend(workspace, container->count / 4);
    for (const Taken *taken = container->taken; taken != NULL; taken = taken->next) {
        if (taken->kind == kind && text_equals(taken->text, text)) {
            return true;
        }
    }
    return false;
}

static TakenNumbers taken_numbers(Workspace *workspace, const Level *array, const Shape *shape)
{
    LIST(Text) numbers = {0};

    for (const Taken *taken = shape->is_unique ? array->taken : NULL; taken != NULL;
         taken = taken->next) {
        if (taken->kind == SHAPE_NUMBER) {
            LIST_PUSH(workspace, numbers, taken->text);
        }
    }
    workspace_spend(workspace, 10 + 5 * numbers.count);
    return (TakenNumbers){numbers.items, numbers.count};
}

static Candidate first_candidate(const Shape *shape)
{
    Candidate candidate = {shape};

    if (shape->kind == SHAPE_WORDS) {
        candidate.span.end = (uint32_t)shape->words.count;
    } else if (shape->kind >= SHAPE_ARRAY) {
        candidate.lacks_witness = shape->needs_witness;
    }
    return candidate;
}

/* Only an array with `uniqueItems` can have used up a shape's values. */
static bool has_value_left(Workspace *workspace, const Level *outer, const Shape *shape)
{
    Candidate candidate = first_candidate(shape);

    if (!shape->is_unique || shape->kind >= SHAPE_ARRAY) {
        return true;
    }
    if (shape->kind == SHAPE_NUMBER) {
        return number_rule_can_start(shape->number, text_of(""),
                                     taken_numbers(workspace, outer, shape));
    }
    return shape->kind < SHAPE_NUMBER ? !is_taken(workspace, outer, shape->kind, text_of(""))
                                      : string_can_start(workspace, outer, &candidate, false);
}

static bool is_expected_earlier(Workspace *workspace, const Level *outer, size_t index)
{
    size_t same = index;

    while (same > 0 && outer->candidates[same - 1].expected != outer->candidates[index].expected) {
        same--;
    }
    workspace_spend(workspace, 1 + (index - same) / 8);
    return same > 0;
}

Candidates candidates_of_value(Workspace *workspace, const Level *outer, ShapeKind kind)
{
    LIST(Candidate) found = {0};

    for (size_t index = 0; index < outer->candidate_count; index++) {
        const Schema *schema = outer->candidates[index].expected;
        size_t count = is_expected_earlier(workspace, outer, index) ? 0 : schema->count;

        workspace_spend(workspace, count / 4);
        for (const Shape *shape = schema->shapes; shape < schema->shapes + count; shape++) {
            if ((shape->kind == SHAPE_WORDS ? SHAPE_TEXT : shape->kind) == kind &&
                has_value_left(workspace, outer, shape)) {
                LIST_PUSH(workspace, found, first_candidate(shape));
            }
        }
    }
    return (Candidates){found.items, (uint32_t)found.count};
}

Candidates candidates_of_number(Workspace *workspace, const Level *number, Text text, bool is_whole)
{
    Candidates left = candidates_allocate(workspace, number->candidate_count);

    for (size_t index = 0; index < number->candidate_count; index++) {
        const Shape *shape = number->candidates[index].shape;
        TakenNumbers taken = taken_numbers(workspace, number->outer, shape);

        if ((is_whole ? number_rule_accepts : number_rule_can_start)(shape->number, text, taken)) {
            left.items[left.count++] = number->candidates[index];
        }
    }
    return left;
}

static bool has_item_left(Workspace *workspace, const Level *array, const Schema *schema)
{
    for (size_t index = 0; index < schema->count; index++) {
        if (has_value_left(workspace, array, &schema->shapes[index])) {
            return true;
        }
    }
    return false;
}

/*
 * If an array still lacks its witness (see shape.h), its candidate splits in two: either the next
 * item is the witness, or a later item is.
 */
Candidates candidates_before_item(Workspace *workspace, const Level *array)
{
    Candidates left = candidates_allocate(workspace, (size_t)2 * array->candidate_count);

    for (size_t index = 0; index < array->candidate_count; index++) {
        Candidate candidate = array->candidates[index];
        const Shape *shape = candidate.shape;
        const Item *item = array_item(&shape->array, array->count);

        if (array->count == shape->most) {
            continue;
        }
        if (has_item_left(workspace, array, item->value) &&
            (!candidate.lacks_witness || array->count < shape->array.last_witness)) {
            candidate.expected = item->value;
            left.items[left.count++] = candidate;
        }
        if (candidate.lacks_witness && item->witness->count > 0) {
            candidate.expected = item->witness;
            candidate.lacks_witness = false;
            left.items[left.count++] = candidate;
        }
    }
    return left;
}

/* Counts the members that must still come: required keys, and a missing witness. */
static uint32_t count_lacking(const Candidate *container)
{
    const Shape *shape = container->shape;
    uint32_t required = shape->kind == SHAPE_OBJECT ? shape->object.required_count : 0;

    return required - container->required_count + container->lacks_witness;
}

static bool has_spare_room(const Level *object, const Candidate *owner)
{
    return object->count + count_lacking(owner) < owner->shape->most;
}

bool may_write_name(const Level *level, const Candidate *owner, size_t name)
{
    const ObjectShape *object = &owner->shape->object;
    const Member *member = &object->members[name];

    if (member->value->count == 0 ||
        (owner->seen != NULL && owner->seen[name / 8] >> name % 8 & 1) ||
        (!member->is_required && !has_spare_room(level, owner))) {
        return false;
    }

    /* In a fixed order, skipped names cannot come later, so the object must do without them. */
    size_t most = owner->name_count + object->name_capacity - member->rank + object->other_capacity;
    return !object->keeps_order ||
           (member->rank >= owner->next_rank && member->required_before == owner->required_count &&
            most >= owner->shape->least);
}

static bool may_write_other(const Level *level, const Candidate *owner, const OtherMember *other)
{
    return other->value->count > 0 &&
           (other->is_witness ? owner->lacks_witness : has_spare_room(level, owner));
}

Candidates candidates_of_key(Workspace *workspace, const Level *level)
{
    LIST(Candidate) found = {0};

    for (uint32_t index = 0; index < level->candidate_count; index++) {
        const Candidate *owner = &level->candidates[index];
        const ObjectShape *object = &owner->shape->object;

        for (size_t key = 0; key < object->key_count; key++) {
            Candidate candidate = first_candidate(&object->keys[key]);

            workspace_spend(workspace, 1);
            candidate.owner = index;
            if ((key == 0 || may_write_other(level, owner, &object->others[key - 1])) &&
                string_can_start(workspace, level, &candidate, true)) {
                LIST_PUSH(workspace, found, candidate);
            }
        }
    }
    return (Candidates){found.items, (uint32_t)found.count};
}

uint8_t *copy_seen(Workspace *workspace, const Candidate *object)
{
    size_t size = divide_up(object->shape->object.keys[0].words.count, 8);
    uint8_t *seen = workspace_borrow(workspace, size, 1);

    return object->seen != NULL ? memcpy(seen, object->seen, size) : seen;
}

static void note_name(Workspace *workspace, Candidate *owner, size_t name)
{
    const Member *member = &owner->shape->object.members[name];
    uint8_t *seen = copy_seen(workspace, owner);

    seen[name / 8] |= (uint8_t)(1U << name % 8);
    owner->seen = seen;
    owner->expected = member->value;
    owner->name_count++;
    owner->required_count += member->is_required;
    owner->next_rank = member->rank + 1;
}

Candidates candidates_after_key(Workspace *workspace, const Level *level, Candidates keys)
{
    Candidates left = candidates_allocate(workspace, keys.count);

    for (const Candidate *key = keys.items; key < keys.items + keys.count; key++) {
        Candidate owner = level->candidates[key->owner];
        const ObjectShape *object = &owner.shape->object;

        if (key->shape == object->keys) {
            note_name(workspace, &owner, key->span.first);
        } else {
            const OtherMember *other = &object->others[key->shape - object->keys - 1];

            owner.expected = other->value;
            owner.lacks_witness &= !other->is_witness;
        }
        left.items[left.count++] = owner;
    }
    return left;
}

static bool has_shape_of(Workspace *workspace, Candidates values, const Schema *schema)
{
    size_t index = 0;

    while (index < values.count && values.items[index].shape->schema != schema) {
        index++;
    }
    workspace_spend(workspace, 1 + index / 8);
    return index < values.count;
}

/* If a member can count as the witness or not, only the candidate that counts it is kept. */
Candidates candidates_after_value(Workspace *workspace, const Level *outer, Candidates values)
{
    Candidates left = candidates_allocate(workspace, outer->candidate_count);

    for (size_t index = 0; index < outer->candidate_count; index++) {
        const Candidate *candidate = &outer->candidates[index];

        if (!has_shape_of(workspace, values, candidate->expected)) {
            continue;
        }
        if (left.count > 0 && left.items[left.count - 1].shape == candidate->shape) {
            left.items[left.count - 1].lacks_witness &= candidate->lacks_witness;
        } else {
            left.items[left.count++] = *candidate;
        }
    }
    return left;
}

Candidates candidates_at_closing(Workspace *workspace, const Level *container)
{
    Candidates left = candidates_allocate(workspace, container->candidate_count);

    for (size_t index = 0; index < container->candidate_count; index++) {
        const Candidate *candidate = &container->candidates[index];

        if (count_lacking(candidate) == 0 && container->count >= candidate->shape->least) {
            left.items[left.count++] = *candidate;
        }
    }
    return left;
}
