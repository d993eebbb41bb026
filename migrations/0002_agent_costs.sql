-- What an agent's attempts have cost, which says how much of a budget its next attempt reserves. Only attempts that ran
-- under a budget are counted.
create table fencepost.agent_costs (
    tenant_id uuid not null,
    agent text collate "C" not null,
    successes bigint not null,
    -- Of its dearest attempt. Each cheaper success takes a tenth off, so that one outlier does not count for ever.
    tokens bigint not null,
    cost_micros bigint not null,
    primary key (tenant_id, agent)
);
call fencepost.isolate_tenants('fencepost.agent_costs');
